#include "comm/gather.hpp"

#include <algorithm>

namespace tessera::detail {
namespace {

std::string_view as_text(std::span<const std::uint64_t> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

std::vector<std::uint64_t> as_numbers(const std::string& text) {
  std::vector<std::uint64_t> numbers(text.size() / sizeof(std::uint64_t));
  std::ranges::copy(text, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

std::vector<std::int32_t> combined_over_ranks(Rank& rank, const std::vector<std::int32_t>& own, Reduction reduction) {
  const Array sent = rank.device().upload<std::int32_t>(own, {std::ssize(own)});
  return rank.device().download<std::int32_t>(
      rank.communicator().all_reduce(sent, rank.mesh().active_axes(), reduction).wait());
}

}  // namespace

std::vector<std::string> gather_bytes(Rank& rank, std::string_view own) {
  Device& device = rank.device();
  const Axes& all = rank.mesh().active_axes();
  const std::vector size{static_cast<std::int32_t>(own.size())};
  const auto sizes =
      device.download<std::int32_t>(rank.communicator().all_gather(device.upload<std::int32_t>(size, {1}), all).wait());
  // Equal parts suit a ring, and padding them here takes no kernel.
  std::string padded(own);
  padded.resize(std::ranges::max(sizes));
  const Array bytes = device.empty(DType::int8, {std::ssize(padded)});
  device.write(std::as_bytes(std::span(padded)), bytes);
  const Array gathered = rank.communicator().all_gather(bytes, all).wait();
  std::string joined(gathered.bytes(), '\0');
  device.read(gathered, std::as_writable_bytes(std::span(joined)));

  std::vector<std::string> by_rank;
  by_rank.reserve(sizes.size());
  for (const std::int32_t length : sizes) by_rank.push_back(joined.substr(by_rank.size() * padded.size(), length));
  return by_rank;
}

// The other ranks add zeros, so a sum is a broadcast.
std::string first_text(Rank& rank, std::string_view own) {
  if (rank.mesh().size() == 1) return std::string(own);
  const int sender = -combined_over_ranks(rank, {own.empty() ? -rank.mesh().size() : -rank.index()}, Reduction::max)[0];
  if (sender == rank.mesh().size()) return {};
  if (sender != rank.index()) own = {};
  const std::int32_t size = combined_over_ranks(rank, {static_cast<std::int32_t>(own.size())}, Reduction::sum)[0];
  std::vector<std::int32_t> words((size + 3) / 4);
  std::ranges::copy(own, reinterpret_cast<char*>(words.data()));
  words = combined_over_ranks(rank, words, Reduction::sum);
  return {reinterpret_cast<const char*>(words.data()), static_cast<std::size_t>(size)};
}

std::vector<std::uint64_t> broadcast_numbers(Rank& rank, std::span<const std::uint64_t> own) {
  return as_numbers(first_text(rank, rank.is_first() ? as_text(own) : ""));
}

std::vector<std::vector<std::uint64_t>> gather_numbers(Rank& rank, std::span<const std::uint64_t> own) {
  std::vector<std::vector<std::uint64_t>> by_rank;
  std::ranges::transform(gather_bytes(rank, as_text(own)), std::back_inserter(by_rank), as_numbers);
  return by_rank;
}

}  // namespace tessera::detail
