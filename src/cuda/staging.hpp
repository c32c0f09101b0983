#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "cuda/gpu.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::detail::cuda {

/// Copies between the host and a GPU through pinned buffers. A copy from ordinary memory could block until the stream
/// has drained.
class Staging {
 public:
  explicit Staging(const Gpu& gpu) : gpu_(gpu) {}

  /// Waits only if every buffer is still on its way.
  void copy_in(std::span<const std::byte> from, std::byte* to);
  /// Returns once the stream has come this far.
  void copy_out(const std::byte* from, std::span<std::byte> to);
  /// The same for several, with one wait if they fit in a buffer.
  void copy_out(std::span<const HostCopy> copies);

 private:
  static constexpr std::size_t buffer_bytes = std::size_t{4} << 20;

  struct Buffer {
    Pinned memory;  ///< Pinning is slow, so it waits for the first use.
    Event last_use;
  };

  /// Room in the current buffer, or else in the next.
  std::byte* reserve(std::size_t bytes);

  const Gpu& gpu_;
  std::array<Buffer, 4> buffers_;
  std::size_t current_ = 0, used_ = 0;
};

}  // namespace tessera::detail::cuda
