// A C interface to the kernels on DLPack tensors, which torch_tensors.py loads. Each call takes over its tensors.

#include <memory>
#include <string>

#include "tessera/dlpack.hpp"
#include "tessera/raw.hpp"

namespace {

using namespace tessera;

#ifdef DLPACK_MAJOR_VERSION
using Managed = DLManagedTensorVersioned;
Managed* exported(Device& device, const Array& array) { return raw::to_dlpack_versioned(device, array); }
#else
using Managed = DLManagedTensor;
Managed* exported(Device& device, const Array& array) { return raw::to_dlpack(device, array); }
#endif

Rank rank;
std::string message;

/// Returns the message of what `call` throws, or null.
template <class Call>
const char* guarded(const Call& call) {
  try {
    call();
    return nullptr;
  } catch (const Error& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

extern "C" {

bool is_versioned() { return !std::is_same_v<Managed, DLManagedTensor>; }

/// `out = x w^T`, by groups if there are sizes.
const char* linear(Managed* x, Managed* x_scales, Managed* w, Managed* w_scales, Managed* out, Managed* sizes) {
  return guarded([&] {
    const auto a = raw::from_dlpack(x), a_scales = raw::from_dlpack(x_scales), result = raw::from_dlpack(out);
    const auto b = raw::from_dlpack(w), b_scales = raw::from_dlpack(w_scales);
    const raw::Operand left(a.input(), a_scales.input(), {1, 128}), right(b.input(), b_scales.input(), {128, 128});
    if (sizes == nullptr) return raw::gemm(rank.device(), left, right.transposed(), result.output());
    raw::grouped_gemm(rank.device(), left, right.transposed(), raw::from_dlpack(sizes).input(), result.output());
  });
}

/// Returns the codes in memory of tessera's.
const char* quantize_tiles(Managed* x, Managed* scales, Managed** codes) {
  return guarded([&] {
    const auto values = raw::from_dlpack(x), grid = raw::from_dlpack(scales);
    const Array made = rank.device().empty(DType::e4m3, values.input().shape);
    raw::quantize(rank.device(), values.input(), raw::buffer_of(rank.device(), made), grid.output(), {1, 128});
    *codes = exported(rank.device(), made);
  });
}

const char* sort_by_expert(Managed* tokens, Managed* choices, Managed* rows, int experts) {
  return guarded([&] {
    const auto from = raw::from_dlpack(tokens), to = raw::from_dlpack(rows);
    raw::dispatch({rank, raw::from_dlpack(choices).input(), experts}, from.input(), to.output());
  });
}

std::int64_t live_bytes() { return rank.device().usage().live_bytes; }
}
