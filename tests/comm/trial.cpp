#include "comm/trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <string>

#include "comm/ranks.hpp"

namespace tessera::test {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

template <class T>
void append(std::vector<std::byte>& bytes, T value) {
  const auto* first = reinterpret_cast<const std::byte*>(&value);
  bytes.insert(bytes.end(), first, first + sizeof value);
}

template <class T>
T element(const std::vector<std::byte>& bytes, std::size_t index) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data() + index * sizeof value, sizeof value);
  return value;
}

/// The terms' elements combined one by one, in order, as `Wide`.
template <class T, class Wide>
std::vector<std::byte> fold(const std::vector<std::vector<std::byte>>& terms, Reduction reduction) {
  std::vector<std::byte> result;
  for (std::size_t i = 0; i < terms[0].size() / sizeof(T); ++i) {
    auto so_far = static_cast<Wide>(element<T>(terms[0], i));
    for (std::size_t term = 1; term < terms.size(); ++term) {
      const auto next = static_cast<Wide>(element<T>(terms[term], i));
      if (reduction == Reduction::sum) {
        so_far += next;
      } else if (next > so_far || std::isnan(next)) {
        so_far = next;
      }
    }
    append(result, static_cast<T>(so_far));
  }
  return result;
}

bool reduces(Collective kind) { return kind == Collective::all_reduce || kind == Collective::reduce_scatter; }

}  // namespace

Trial::Trial(Rank& rank, std::uint32_t seed) : rank_(rank), seed_(seed) {
  std::mt19937 random(seed);
  const auto one_of = [&](const auto& choices) { return choices[random() % choices.size()]; };

  // `expert` has size 1 on every mesh here, and must change nothing.
  const Axes candidates = rank.mesh().active_axes() | Axes{"expert"};
  std::vector<Name> names(candidates.begin(), candidates.end());
  std::shuffle(names.begin(), names.end(), random);
  for (const Name& name : names) {
    if (random() % 4 != 0) axes_.push_back(name);
  }
  group_ = rank.mesh().group(rank.index(), axes_);
  members_ = static_cast<int>(group_.size());
  own_ = static_cast<int>(std::ranges::find(group_, rank.index()) - group_.begin());

  kind_ = static_cast<Collective>(random() % (members_ > 1 ? 5 : 4));
  if (kind_ == Collective::all_reduce) reduction_ = one_of(std::array{Reduction::sum, Reduction::max});
  dtype_ = reduces(kind_) ? one_of(std::array{DType::float32, DType::bfloat16, DType::int32})
                          : static_cast<DType>(random() % 6);

  // From empty parts to some that MPI does not send before the receiver asks.
  const unsigned limit = one_of(std::array{2U, 10U, 2000U, 20000U});
  ragged_ = random() % 3 != 0 && kind_ != Collective::all_reduce && kind_ != Collective::send;
  sizes_.assign(group_.size() * group_.size(), static_cast<std::int64_t>(random() % limit));
  if (!ragged_) return;
  for (std::int64_t& size : sizes_) size = random() % 4 == 0 ? 0 : static_cast<std::int64_t>(random() % limit);
}

/// How many elements go from one member to another.
std::int64_t Trial::count(int from, int to) const {
  if (kind_ == Collective::all_gather) return sizes_[from];
  return kind_ == Collective::all_to_all ? sizes_[from * members_ + to] : sizes_[to];
}

Communicator::Counts Trial::counts(bool outgoing) const {
  Communicator::Counts all;
  for (int other = 0; ragged_ && other < members_; ++other) {
    all.push_back(outgoing ? count(own_, other) : count(other, own_));
  }
  return all;
}

/// The elements that go from one member to another.
Trial::Bytes Trial::piece(int from, int to) const {
  const bool cut = kind_ == Collective::all_to_all || kind_ == Collective::reduce_scatter;
  std::mt19937 random(seed_ * 4096 + group_[from] * 64 + (cut ? to : 0));
  // Between hosts the order of a sum is a ring's, so the terms are ones that add exactly in float32.
  const bool any_order = !rank_.communicator().transport().hosts().empty();
  Bytes bytes;
  for (std::int64_t i = 0; i < count(from, to); ++i) {
    const auto whole = static_cast<std::int32_t>(random() >> 4) - (1 << 27);  // Too many digits for a float.
    const float term = any_order ? static_cast<float>(whole % 4096) / 16 : static_cast<float>(whole) / 3e6F;
    const float real = reduction_ == Reduction::max && whole % 16 == 0 ? not_a_number : term;
    switch (dtype_) {
      case DType::float32: append(bytes, real); break;
      case DType::bfloat16: append(bytes, bfloat16(real)); break;
      case DType::int32: append(bytes, whole); break;
      case DType::float16: append(bytes, static_cast<std::uint16_t>(whole)); break;
      default: append(bytes, static_cast<std::uint8_t>(whole));
    }
  }
  return bytes;
}

Array Trial::upload(const Bytes& bytes) const {
  Array array = rank_.device().empty(dtype_, {std::ssize(bytes) / size_of(dtype_)});
  rank_.device().write(bytes, array);
  return array;
}

Transfer Trial::start() const {
  Communicator& communicator = rank_.communicator();
  const Array whole = upload(piece(own_, own_));
  if (kind_ == Collective::all_reduce) return communicator.all_reduce(whole, axes_, reduction_);
  if (kind_ == Collective::all_gather) return communicator.all_gather(whole, axes_, counts(false));
  if (kind_ == Collective::send) {
    if (own_ == 0) return communicator.send(whole, axes_, members_ - 1);
    if (own_ == members_ - 1) return communicator.receive(dtype_, whole.shape(), axes_, 0);
    return communicator.all_gather(whole, {});  // The others keep what they have.
  }
  Bytes joined;
  for (int to = 0; to < members_; ++to) std::ranges::copy(piece(own_, to), std::back_inserter(joined));
  if (kind_ == Collective::reduce_scatter) return communicator.reduce_scatter(upload(joined), axes_, counts(true));
  return communicator.all_to_all(upload(joined), axes_, counts(true), counts(false));
}

Trial::Bytes Trial::expected() const {
  if (kind_ == Collective::send) return piece(own_ == members_ - 1 ? 0 : own_, own_);
  std::vector<Bytes> pieces(members_);
  for (int from = 0; from < members_; ++from) pieces[from] = piece(from, own_);
  if (reduces(kind_)) {
    if (dtype_ == DType::int32) return fold<std::int32_t, std::int32_t>(pieces, reduction_);
    return dtype_ == DType::float32 ? fold<float, float>(pieces, reduction_)
                                    : fold<bfloat16, float>(pieces, reduction_);
  }
  Bytes joined;
  for (const Bytes& each : pieces) joined.insert(joined.end(), each.begin(), each.end());
  return joined;
}

void Trial::check(const Array& result) const {
  const std::string name = "the " + std::string(to_string(kind_)) + " of " + std::string(to_string(dtype_)) + " over " +
                           to_string(axes_) + " with seed " + std::to_string(seed_);
  if (kind_ == Collective::send && own_ == 0) return expect(!result, "no result from " + name);
  Bytes bytes(result.bytes());
  rank_.device().read(result, bytes);
  expect(result.dtype() == dtype_ && bytes == expected(), "the twin's result from " + name);
}

}  // namespace tessera::test
