#include "cuda/nccl/size_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/hash.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

/// A signature has the rank in its lowest bits, so the largest and the smallest in a group also say whose they are.
constexpr int rank_bits = 20, kind_bits = 7, size_bits = 36;

std::int64_t low_bits(std::int64_t value, int count) { return value & ((std::int64_t{1} << count) - 1); }

/// The size is left out where the members' may differ.
std::int64_t signature_of(const Exchange& exchange) {
  const bool sizes_vary =
      exchange.kind == Collective::all_to_all ||
      std::ranges::any_of(exchange.output_counts, [&](auto count) { return count != exchange.input.size(); });
  const std::int64_t kind = static_cast<int>(exchange.kind) << 5 | (exchange.reduction == Reduction::max ? 16 : 0) |
                            static_cast<int>(exchange.input.dtype());
  return low_bits(sizes_vary ? 0 : exchange.input.size(), size_bits) << kind_bits | kind;
}

std::int64_t hash_of_counts(const Exchange& exchange) {
  std::uint64_t hash = 0;
  if (exchange.kind == Collective::all_to_all) return 0;
  for (const auto* counts : {&exchange.input_counts, &exchange.output_counts}) {
    for (const std::int64_t count : *counts) hash = hash_step(hash, count);
  }
  return static_cast<std::int64_t>(hash >> (rank_bits + 1));
}

std::string described(std::int64_t signature, const Axes& axes) {
  const std::int64_t size = signature >> kind_bits;
  return fmt::format("{}{} of {}{} over {}", to_string(static_cast<Collective>(low_bits(signature, kind_bits) >> 5)),
                     (signature & 16) != 0 ? " (max)" : "", size > 0 ? fmt::format("{} ", size) : "",
                     to_string(static_cast<DType>(low_bits(signature, 4))), to_string(axes));
}

}  // namespace

SizeChecks::SizeChecks(Communicators& communicators, const Gpu& gpu, cudaStream_t stream)
    : communicators_(communicators),
      gpu_(gpu),
      stream_(stream),
      half_size_(std::max(16384, 4 * communicators.size())),
      memory_(communicators.size() > 1 ? pin(2 * half_size_ * sizeof(std::int64_t)) : Pinned()) {}

std::span<std::int64_t> SizeChecks::reserve(std::size_t count) {
  if (count > half_size_) throw InputError(fmt::format("at most {} messages can start without a wait", half_size_));
  if (used_ + count > half_size_) {
    half_ = 1 - half_;
    used_ = 0;
    while (!checks_.empty() && checks_.front().half == half_) {
      gpu_.await(*std::shared_ptr(checks_.front().done));
      verify();
    }
  }
  return {reinterpret_cast<std::int64_t*>(memory_.get()) + half_ * half_size_ + std::exchange(used_, used_ + count),
          count};
}

void SizeChecks::add(std::function<std::string()> disagreement) {
  checks_.push_back({std::move(disagreement), half_});
  checks_.back().done->record(stream_);
}

void SizeChecks::verify() {
  for (; !checks_.empty() && checks_.front().done->reached(); checks_.pop_front()) {
    const std::string found = checks_.front().disagreement();
    if (!found.empty()) throw CommunicationError("ranks disagree: " + found);
  }
}

void SizeChecks::enqueue(const Exchange& collective) {
  ncclComm_t communicator = communicators_.of(collective);
  const std::span<std::int64_t> most = reserve(4);
  most[0] = signature_of(collective) << rank_bits | communicators_.rank();
  most[2] = hash_of_counts(collective) << rank_bits | communicators_.rank();
  most[1] = -most[0];
  most[3] = -most[2];
  const std::string what = "the " + collective.describe();
  communicators_.settle(
      nccl().all_reduce(most.data(), most.data(), most.size(), ncclInt64, ncclMax, communicator, stream_), communicator,
      what);
  add([most, axes = collective.axes]() -> std::string {
    for (const std::size_t pair : {0, 2}) {
      const std::int64_t least = -most[pair + 1], largest = most[pair];
      if (least >> rank_bits == largest >> rank_bits) continue;
      return fmt::format("rank {} is in {}, and rank {} in {}{}", low_bits(least, rank_bits),
                         described(-most[1] >> rank_bits, axes), low_bits(largest, rank_bits),
                         described(most[0] >> rank_bits, axes), pair == 2 ? " with other counts" : "");
    }
    return {};
  });
  if (collective.kind != Collective::all_to_all) return;

  std::vector<Part> parts;
  for (int member = 0; member < std::ssize(collective.group); ++member) {
    if (member == collective.member) continue;
    parts.push_back(
        {member, collective.group[member], false, collective.input_counts[member], collective.input.dtype()});
    parts.push_back(
        {member, collective.group[member], true, collective.output_counts[member], collective.input.dtype()});
  }
  compare_parts(communicator, std::move(parts), what);
}

void SizeChecks::enqueue_messages(std::span<const Exchange* const> messages) {
  std::vector<Part> parts;
  for (const Exchange* message : messages) {
    const Array& array = message->input ? message->input : message->output;
    const int peer = message->group[1 - message->member];
    parts.push_back({peer, peer, !message->input, array.size(), array.dtype()});
  }
  compare_parts(communicators_.for_messages(messages[0]->lane), std::move(parts), "the " + messages[0]->describe());
}

void SizeChecks::compare_parts(ncclComm_t communicator, std::vector<Part> parts, const std::string& what) {
  const auto word_of = [](const Part& part) { return part.count << 4 | static_cast<int>(part.dtype); };
  const std::span<std::int64_t> words = reserve(parts.size());
  std::ranges::transform(parts, words.begin(), word_of);
  communicators_.as_group(communicator, what, [&](const auto& note) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      note(parts[i].incoming ? nccl().receive(&words[i], 1, ncclInt64, parts[i].peer, communicator, stream_)
                             : nccl().send(&words[i], 1, ncclInt64, parts[i].peer, communicator, stream_));
    }
  });
  add([word_of, words, what, all = std::move(parts), rank = communicators_.rank()]() -> std::string {
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (words[i] == word_of(all[i])) continue;
      return fmt::format("rank {} sends {} {}, and rank {} expects {} {} in {}", all[i].peers_rank, words[i] >> 4,
                         to_string(static_cast<DType>(low_bits(words[i], 4))), rank, all[i].count,
                         to_string(all[i].dtype), what);
    }
    return {};
  });
}

}  // namespace tessera::detail::cuda
