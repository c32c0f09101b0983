#include "train/checkpoint/agreement.hpp"

#include <algorithm>

#include "tessera/train/checkpoint.hpp"

namespace tessera {
namespace {

constexpr std::int64_t word_bytes = size_of(DType::int32);

/// The first byte of a failure as it is sent, so that each rank throws the same type.
enum FailureKind : char { damage = 'D', bad_input = 'I', other = 'E' };

Array one_word(Rank& rank, std::int32_t value) { return rank.device().upload<std::int32_t>({&value, 1}, {1}); }

std::int64_t words_for(std::int64_t bytes) { return (bytes + word_bytes - 1) / word_bytes; }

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
  const Array count = rank.communicator().all_reduce(one_word(rank, flag ? 1 : 0), rank.mesh().active_axes()).wait();
  return rank.device().holds_values() ? rank.device().download<std::int32_t>(count)[0] > 0 : flag;
}

std::vector<std::string> detail::gather_bytes(Rank& rank, std::string own) {
  Device& device = rank.device();
  const Axes& all = rank.mesh().active_axes();
  const std::vector<std::int32_t> sizes = device.download<std::int32_t>(
      rank.communicator().all_gather(one_word(rank, static_cast<std::int32_t>(own.size())), all).wait());
  Communicator::Counts counts(sizes.size());
  std::ranges::transform(sizes, counts.begin(), words_for);

  const Array words = device.empty(DType::int32, {words_for(std::ssize(own))});
  own.resize(words.bytes());
  device.write(std::as_bytes(std::span(own)), words);
  const Array gathered = rank.communicator().all_gather(words, all, counts).wait();
  std::string joined(gathered.bytes(), '\0');
  device.read(gathered, std::as_writable_bytes(std::span(joined)));

  std::vector<std::string> by_rank;
  std::int64_t offset = 0;
  for (const std::int32_t size : sizes) {
    by_rank.push_back(joined.substr(offset, size));
    offset += words_for(size) * word_bytes;
  }
  return by_rank;
}

std::vector<std::vector<std::uint64_t>> detail::gather_numbers(Rank& rank, std::span<const std::uint64_t> own) {
  std::vector<std::vector<std::uint64_t>> by_rank;
  for (const std::string& bytes : gather_bytes(rank, {reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
    std::ranges::copy(bytes, reinterpret_cast<char*>(by_rank.emplace_back(bytes.size() / sizeof(own[0])).data()));
  }
  return by_rank;
}

void detail::together(Rank& rank, const std::function<void()>& work) {
  const std::string own = failure_of(work);
  if (!on_any_rank(rank, !own.empty())) return;
  for (const std::string& failure : gather_bytes(rank, own)) {
    if (failure.empty()) continue;
    if (failure[0] == damage) throw DamagedCheckpoint(failure.substr(1));
    if (failure[0] == bad_input) throw InputError(failure.substr(1));
    throw Error(failure.substr(1));
  }
}

}  // namespace tessera
