#include "comm/gather.hpp"

#include <algorithm>

namespace tessera::detail {

std::vector<std::string> gather_bytes(Rank& rank, std::string_view own) {
  Device& device = rank.device();
  const Axes& all = rank.mesh().active_axes();
  const std::vector size{static_cast<std::int32_t>(own.size())};
  const auto sizes =
      device.download<std::int32_t>(rank.communicator().all_gather(device.upload<std::int32_t>(size, {1}), all).wait());
  const Array bytes = device.empty(DType::int8, {size[0]});
  device.write(std::as_bytes(std::span(own)), bytes);
  const Array gathered = rank.communicator().all_gather(bytes, all, {sizes.begin(), sizes.end()}).wait();
  std::string joined(gathered.bytes(), '\0');
  device.read(gathered, std::as_writable_bytes(std::span(joined)));

  std::vector<std::string> by_rank;
  for (std::size_t first = 0; const std::int32_t length : sizes) {
    by_rank.push_back(joined.substr(first, length));
    first += length;
  }
  return by_rank;
}

std::vector<std::vector<std::uint64_t>> gather_numbers(Rank& rank, std::span<const std::uint64_t> own) {
  std::vector<std::vector<std::uint64_t>> by_rank;
  for (const std::string& bytes : gather_bytes(rank, {reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
    std::ranges::copy(bytes, reinterpret_cast<char*>(by_rank.emplace_back(bytes.size() / sizeof(own[0])).data()));
  }
  return by_rank;
}

}  // namespace tessera::detail
