#include "train/checkpoint/agreement.hpp"

#include "tessera/train/checkpoint.hpp"

namespace tessera {
namespace {

/// The first byte of a failure as it is sent, so that each rank throws the same type.
enum FailureKind : char { damage = 'D', bad_input = 'I', other = 'E' };

std::string failure_of(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const DamagedCheckpoint& error) {
    return std::string(1, damage) + error.what();
  } catch (const InputError& error) {
    return std::string(1, bad_input) + error.what();
  } catch (const std::exception& error) {
    return std::string(1, other) + error.what();
  }
}

}  // namespace

bool on_any_rank(Rank& rank, bool flag) {
  if (rank.mesh().size() == 1) return flag;
  const Array own = rank.device().upload<std::int32_t>(std::vector<std::int32_t>{flag ? 1 : 0}, {1});
  const Array count = rank.communicator().all_reduce(own, rank.mesh().active_axes()).wait();
  return rank.device().holds_values() ? rank.device().download<std::int32_t>(count)[0] > 0 : flag;
}

void detail::together(Rank& rank, const std::function<void()>& work) {
  const std::string failure = first_text(rank, failure_of(work));
  if (failure.empty()) return;
  if (failure[0] == damage) throw DamagedCheckpoint(failure.substr(1));
  if (failure[0] == bad_input) throw InputError(failure.substr(1));
  throw Error(failure.substr(1));
}

}  // namespace tessera
