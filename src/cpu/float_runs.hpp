#pragma once
// Runs of a contiguous view as floats: in place if it holds float32, and through a buffer if not.

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/convert.hpp"
#include "cpu/parallel.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera::detail::cpu {

/// Short enough that several stay in the first-level cache.
inline constexpr std::int64_t chunk_elements = 1024;

struct alignas(64) Chunk : std::array<float, chunk_elements> {};

/// `count` elements from position `first`.
inline const float* read_floats(const View& view, std::int64_t first, std::int64_t count, float* buffer) {
  if (view.dtype == DType::float32) return view.data<float>() + first;
  widen(view.data() + first * size_of(view.dtype), view.dtype, buffer, count);
  return buffer;
}

/// Where to compute the elements from position `first`. `write_floats` must follow.
inline float* place_for_floats(const View& view, std::int64_t first, float* buffer) {
  return view.dtype == DType::float32 ? view.data<float>() + first : buffer;
}

/// Stores `values` from position `first`, unless they are there already.
inline void write_floats(const View& view, std::int64_t first, std::int64_t count, const float* values) {
  void* to = view.data() + first * size_of(view.dtype);
  if (to != values) narrow(values, to, view.dtype, count);
}

/// Calls `body(first, count)` on each chunk of a range, on the calling thread.
template <class Body>
void for_each_chunk(std::int64_t first, std::int64_t count, const Body& body) {
  for (std::int64_t done = 0; done < count; done += chunk_elements) {
    body(first + done, std::min(chunk_elements, count - done));
  }
}

/// Calls `body(in, out, count)` on matching runs of views of one size, where `in` and `out` are arrays of pointers.
template <std::size_t Inputs, std::size_t Outputs, class Body>
void transform_floats(const Context& context, const View* const (&inputs)[Inputs],
                      const View* const (&outputs)[Outputs], const Body& body) {
  for_each_range(context, outputs[0]->size(), task_elements, [&](std::int64_t start, std::int64_t length, int) {
    std::array<Chunk, Inputs + Outputs> buffers;
    for_each_chunk(start, length, [&](std::int64_t first, std::int64_t count) {
      std::array<const float*, Inputs> in;
      std::array<float*, Outputs> out;
      for (std::size_t i = 0; i < Inputs; ++i) in[i] = read_floats(*inputs[i], first, count, buffers[i].data());
      for (std::size_t i = 0; i < Outputs; ++i) {
        out[i] = place_for_floats(*outputs[i], first, buffers[Inputs + i].data());
      }
      body(in, out, count);
      for (std::size_t i = 0; i < Outputs; ++i) write_floats(*outputs[i], first, count, out[i]);
    });
  });
}

}  // namespace tessera::detail::cpu
