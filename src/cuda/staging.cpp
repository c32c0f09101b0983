#include "cuda/staging.hpp"

#include <algorithm>
#include <cstring>

namespace tessera::detail::cuda {

std::byte* Staging::reserve(std::size_t bytes) {
  constexpr std::size_t alignment = 256;
  if (used_ + bytes > buffer_bytes) {
    const std::size_t next = (current_ + 1) % buffers_.size();
    gpu_.await(buffers_[next].last_use);
    current_ = next;
    used_ = 0;
  }
  if (!buffers_[current_].memory) buffers_[current_].memory = pin(buffer_bytes);
  std::byte* room = buffers_[current_].memory.get() + used_;
  used_ += (bytes + alignment - 1) / alignment * alignment;
  return room;
}

void Staging::copy_in(std::span<const std::byte> from, std::byte* to) {
  for (std::size_t done = 0; done < from.size(); done += buffer_bytes) {
    const std::size_t bytes = std::min(buffer_bytes, from.size() - done);
    std::byte* room = reserve(bytes);
    std::memcpy(room, from.data() + done, bytes);
    check(cudaMemcpyAsync(to + done, room, bytes, cudaMemcpyHostToDevice, gpu_.compute()), "a copy to the GPU");
    buffers_[current_].last_use.record(gpu_.compute());
  }
}

void Staging::copy_out(const std::byte* from, std::span<std::byte> to) {
  std::size_t done = 0;
  do {
    const std::size_t bytes = std::min(buffer_bytes, to.size() - done);
    std::byte* room = reserve(bytes);
    if (bytes > 0) {
      check(cudaMemcpyAsync(room, from + done, bytes, cudaMemcpyDeviceToHost, gpu_.compute()), "a copy from the GPU");
    }
    buffers_[current_].last_use.record(gpu_.compute());
    gpu_.await(buffers_[current_].last_use);
    std::copy_n(room, bytes, to.data() + done);
    done += bytes;
  } while (done < to.size());
}

void Staging::copy_out(std::span<const HostCopy> copies) {
  std::size_t total = 0;
  for (const HostCopy& copy : copies) total += copy.to.size();
  if (total > buffer_bytes) {
    for (const auto& [from, to] : copies) copy_out(from.data(), to);
    return;
  }
  std::byte* const room = reserve(total);
  for (std::byte* next = room; const auto& [from, to] : copies) {
    if (!to.empty())
      check(cudaMemcpyAsync(next, from.data(), to.size(), cudaMemcpyDeviceToHost, gpu_.compute()),
            "a copy from the GPU");
    next += to.size();
  }
  buffers_[current_].last_use.record(gpu_.compute());
  gpu_.await(buffers_[current_].last_use);
  for (const std::byte* next = room; const HostCopy& copy : copies) {
    std::copy_n(next, copy.to.size(), copy.to.data());
    next += copy.to.size();
  }
}

}  // namespace tessera::detail::cuda
