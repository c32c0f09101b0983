// cuBLASLt as its manual describes it. This is written apart from the library's own check of the rules.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "machine.hpp"

namespace emulator {
namespace {

/// Column-major.
struct LtLayout {
  cudaDataType type;
  std::int64_t rows, columns, leading;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  std::int64_t span() const {
    return ((batch - 1) * batch_stride + (columns - 1) * leading + rows) * element_bytes(type);
  }
};

struct LtSide {
  std::int32_t transposed = CUBLAS_OP_N, mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  const float* scales = nullptr;
};

struct LtOperation {
  LtSide a, b;
};

struct LtPreference {
  std::uint64_t workspace = 0;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
  std::uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class Ours, class Theirs>
Ours& unwrap(Theirs* handle) {
  require(handle != nullptr, "a cuBLASLt descriptor is null");
  return *reinterpret_cast<Ours*>(handle);
}

template <class Body>
cublasStatus_t lt_call(const Body& body) {
  return checked(CUBLAS_STATUS_INVALID_VALUE, [&] {
    body();
    return CUBLAS_STATUS_SUCCESS;
  });
}

template <class T>
void assign(T& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof(T), "a cuBLASLt attribute has the wrong size");  // NOLINT(bugprone-sizeof-expression)
  std::memcpy(static_cast<void*>(&field), value, bytes);
}

bool is_eight_bit(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

bool aligned(const void* pointer, std::size_t bytes) { return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0; }

/// An operand as lines along k.
struct LtLines {
  LtLayout layout;
  LtSide side;
  bool along_k;

  std::int64_t count() const { return along_k ? layout.columns : layout.rows; }
  std::int64_t depth() const { return along_k ? layout.rows : layout.columns; }
  std::int64_t tiles() const { return (depth() + 127) / 128; }
  bool tiled() const { return side.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F; }
  bool in_blocks() const { return side.mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F; }
  bool by_line() const { return side.mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F; }

  std::int64_t scale_count() const {
    if (in_blocks()) return (tiles() + 3) / 4 * 4 * ((count() + 127) / 128);
    return tiled() ? count() * tiles() : by_line() ? count() : side.scales != nullptr ? 1 : 0;
  }

  float scale(std::int64_t line, std::int64_t tile, bool row_major) const {
    if (in_blocks()) return side.scales[line / 128 * (row_major ? tiles() : (tiles() + 3) / 4 * 4) + tile];
    if (tiled()) return side.scales[row_major ? line * tiles() + tile : tile * count() + line];
    return side.scales == nullptr ? 1 : side.scales[by_line() ? line : 0];
  }

  std::vector<float> read(const void* data, std::int64_t matrix) const {
    std::vector<float> values(count() * depth());
    for (std::int64_t line = 0; line < count(); ++line) {
      for (std::int64_t j = 0; j < depth(); ++j) {
        const std::int64_t at = along_k ? line * layout.leading + j : j * layout.leading + line;
        values[line * depth() + j] = read_element(data, layout.type, matrix * layout.batch_stride + at);
      }
    }
    return values;
  }
};

struct LtCall {
  LtLines a, b;
  LtLayout out;

  LtCall(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t of_a, cublasLtMatrixLayout_t of_b,
         cublasLtMatrixLayout_t of_c, cublasLtMatrixLayout_t of_d)
      : a{unwrap<LtLayout>(of_a), unwrap<LtOperation>(operation).a,
          unwrap<LtOperation>(operation).a.transposed == CUBLAS_OP_T},
        b{unwrap<LtLayout>(of_b), unwrap<LtOperation>(operation).b,
          unwrap<LtOperation>(operation).b.transposed == CUBLAS_OP_N},
        out(unwrap<LtLayout>(of_d)) {
    require(of_c == of_d, "C and D with different layouts are not modelled");
    require(a.depth() == b.depth() && a.count() == out.rows && b.count() == out.columns,
            "a product's extents disagree");
    require(a.layout.batch == out.batch && b.layout.batch == out.batch, "a product's batches disagree");
    require(out.type == CUDA_R_32F || out.type == CUDA_R_16BF, "a product's output has a type that is not modelled");
    if (fp8()) {
      require_fp8_rules();
    } else {
      require(a.layout.type == b.layout.type && !is_eight_bit(a.layout.type), "A and B have different types");
      require(a.layout.type == CUDA_R_16BF || out.type == CUDA_R_32F, "float32 operands need a float32 output");
      require(a.scale_count() + b.scale_count() == 0, "only fp8 operands take scales");
    }
  }

  bool fp8() const { return is_eight_bit(a.layout.type) && is_eight_bit(b.layout.type); }

  void require_fp8_rules() const {
    const int capability = settings().capability;
    require(capability >= 89, "this GPU has no fp8 units");
    require(a.along_k && b.along_k, "fp8 products are TN only");
    require(a.layout.type == CUDA_R_8F_E4M3 || b.layout.type == CUDA_R_8F_E4M3, "e5m2 cannot meet e5m2");
    for (const std::int64_t bytes : {a.depth(), a.layout.leading, b.layout.leading, out.rows * element_bytes(out.type),
                                     out.leading * element_bytes(out.type)}) {
      require(bytes % 16 == 0, "an fp8 product has an extent that is no multiple of 16 bytes");
    }
    const bool by_tiles = a.tiled() || a.in_blocks() || b.tiled() || b.in_blocks();
    if (!by_tiles && !a.by_line() && !b.by_line()) return;
    require(capability == 90, "only Hopper has these scale modes");
    require(out.batch == 1, "these scale modes take no batch");
    require(a.side.scales != nullptr && b.side.scales != nullptr, "these scale modes need scales");
    require(a.by_line() == b.by_line(), "OUTER_VEC must be set on both operands");
    if (!by_tiles) return;
    require((a.tiled() && (b.tiled() || b.in_blocks())) || (a.in_blocks() && b.tiled()),
            "tiles or blocks need tiles opposite");
    require(aligned(a.side.scales, 16) && aligned(b.side.scales, 16), "block scales must be aligned to 16 bytes");
    require(out.rows % 4 == 0 && out.columns % 4 == 0, "block scaling needs m and n in multiples of 4");
  }

  void run(const void* a_data, const void* b_data, void* d, float alpha, float beta) const {
    const bool row_major = settings().planted == Planted::row_major_scales;
    const std::int64_t k = a.depth(), step = a.tiled() || a.in_blocks() ? 128 : k;
    for (std::int64_t matrix = 0; matrix < out.batch; ++matrix) {
      const std::vector<float> left = a.read(a_data, matrix), right = b.read(b_data, matrix);
      for (std::int64_t element = 0; element < out.rows * out.columns; ++element) {
        const std::int64_t i = element % out.rows, j = element / out.rows;
        const std::int64_t at = matrix * out.batch_stride + j * out.leading + i;
        double sum = 0;
        for (std::int64_t done = 0; done < k; done += step) {
          sum += dot(&left[i * k + done], &right[j * k + done], std::min(step, k - done)) *
                 a.scale(i, done / 128, row_major) * b.scale(j, done / 128, row_major);
        }
        write_element(d, out.type, at, alpha * sum + (beta == 0 ? 0 : beta * read_element(d, out.type, at)));
      }
    }
  }
};

template <class Ours, class Theirs>
cublasStatus_t create(Theirs** handle, const Ours& value) {
  *handle = reinterpret_cast<Theirs*>(new Ours(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Ours, class Theirs>
cublasStatus_t destroy(Theirs* handle) {
  delete reinterpret_cast<Ours*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return cudaGetErrorString(cudaErrorInvalidValue); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, current_ordinal()); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  return lt_call([&] {
    require(rows > 0 && columns > 0 && leading >= static_cast<std::int64_t>(rows),
            "a matrix is empty, or its columns overlap");
    create(layout, LtLayout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading});
  });
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<LtLayout>(layout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  return lt_call([&] {
    auto& own = unwrap<LtLayout>(layout);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(own.batch, value, bytes);
    require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "this attribute is not modelled");
    assign(own.batch_stride, value, bytes);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return lt_call([&] {
    require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums and scales must be float32");
    create(operation, LtOperation{});
  });
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy<LtOperation>(operation); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return lt_call([&] {
    auto& own = unwrap<LtOperation>(operation);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return assign(own.a.transposed, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return assign(own.b.transposed, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return assign(own.a.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return assign(own.b.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return assign(own.a.scales, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return assign(own.b.scales, value, bytes);
      default: throw Violation("this attribute is not modelled");
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, LtPreference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<LtPreference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    std::size_t bytes) {
  return lt_call([&] {
    auto& own = unwrap<LtPreference>(preference);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(own.workspace, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(own.reduction_schemes, value, bytes);
    const int operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(operand >= 0 && operand < 4, "this attribute is not modelled");
    assign(own.alignments.at(operand), value, bytes);
  });
}

/// The algorithm remembers what it was allowed to assume.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  return checked(CUBLAS_STATUS_INVALID_VALUE, [&] {
    if (LtCall(operation, a, b, c, d).fp8() && !settings().fp8_algorithms) return CUBLAS_STATUS_NOT_SUPPORTED;
    std::memcpy(&results[0].algo, &unwrap<LtPreference>(preference), sizeof(LtPreference));
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t of_a, const void* b, cublasLtMatrixLayout_t of_b, const void* beta,
                              const void* c, cublasLtMatrixLayout_t of_c, void* d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, std::size_t workspace_bytes,
                              cudaStream_t stream) {
  return lt_call([&] {
    const LtCall call(operation, of_a, of_b, of_c, of_d);
    require(unwrap<int>(handle) == current_ordinal(), "a cuBLASLt handle is used on another GPU");
    require(c == d && algorithm != nullptr, "only products in place, with an algorithm, are modelled");
    LtPreference assumed;
    std::memcpy(static_cast<void*>(&assumed), algorithm, sizeof assumed);
    require(workspace_bytes >= assumed.workspace && aligned(workspace, 256),
            "the workspace is too small, or not aligned");
    use(stream, workspace, static_cast<std::int64_t>(workspace_bytes));
    const std::array<std::pair<const void*, LtLayout>, 4> matrices{
        {{a, call.a.layout}, {b, call.b.layout}, {c, call.out}, {d, call.out}}};
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const auto& [data, layout] = matrices[i];
      require(aligned(data, std::max(assumed.alignments[i], call.fp8() ? 16U : 1U)) &&
                  layout.batch_stride * element_bytes(layout.type) % assumed.alignments[i] == 0,
              "a matrix is less aligned than its algorithm assumes");
      use(stream, data, layout.span());
    }
    for (const LtLines& x : {call.a, call.b}) use(stream, x.side.scales, x.scale_count() * 4);

    Counters& count = counters();
    count.lt_multiply_adds +=
        static_cast<std::int64_t>(call.out.batch * call.a.count() * call.b.count() * call.a.depth());
    ++(call.b.tiled()                      ? count.lt_tiled
       : call.fp8()                        ? count.lt_fp8
       : call.a.layout.type == CUDA_R_16BF ? count.lt_bf16
                                           : count.lt_float32);
    enqueue_kernel(stream, [=, times = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
      call.run(a, b, d, times, keep);
    });
  });
}
