#include "cuda/gemm/lt.hpp"

#include <cublasLt.h>
#include <fmt/format.h>

#include <array>
#include <map>
#include <optional>

#include "cuda/gpu.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

using LtLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using LtOperation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;

void check_lt(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuda: {} failed: {}", call, cublasLtGetStatusString(status)));
}

cudaDataType vendor_type(DType dtype) {
  switch (dtype) {
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    default: return CUDA_R_32F;
  }
}

template <class T>
void set(const LtOperation& operation, cublasLtMatmulDescAttributes_t attribute, const T& value) {
  check_lt(cublasLtMatmulDescSetAttribute(operation.get(), attribute, static_cast<const void*>(&value), sizeof value),
           "cublasLtMatmulDescSetAttribute");
}

/// Column-major, so `rows` is the contiguous extent.
LtLayout make_layout(const LtMatrix& x, std::int64_t rows, std::int64_t columns, std::int64_t batch) {
  cublasLtMatrixLayout_t made = nullptr;
  check_lt(cublasLtMatrixLayoutCreate(&made, vendor_type(x.dtype), rows, columns, x.leading),
           "cublasLtMatrixLayoutCreate");
  LtLayout layout(made);
  if (batch == 1) return layout;
  const auto set_attribute = [made](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_lt(cublasLtMatrixLayoutSetAttribute(made, attribute, &value, sizeof value),
             "cublasLtMatrixLayoutSetAttribute");
  };
  set_attribute(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set_attribute(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_stride);
  return layout;
}

}  // namespace

/// The descriptors and the algorithm for one shape.
struct LtPlan {
  LtOperation operation;
  LtLayout a, b, out;
  std::optional<cublasLtMatmulAlgo_t> algorithm;

  /// Fast accumulation stays off: it would keep whole sums in the fp8 units' few bits.
  explicit LtPlan(const LtProblem& p)
      : a(make_layout(p.a, p.a.along_k ? p.k : p.m, p.a.along_k ? p.m : p.k, p.batch)),
        b(make_layout(p.b, p.b.along_k ? p.k : p.n, p.b.along_k ? p.n : p.k, p.batch)),
        out(make_layout(p.out, p.m, p.n, p.batch)) {
    cublasLtMatmulDesc_t made = nullptr;
    check_lt(cublasLtMatmulDescCreate(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F), "cublasLtMatmulDescCreate");
    operation.reset(made);
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, p.a.along_k ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, p.b.along_k ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (p.a.scaling == LtScaling::scalar) return;
    constexpr std::array modes{CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
                               CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F};
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, modes[static_cast<std::size_t>(p.a.scaling)]);
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, modes[static_cast<std::size_t>(p.b.scaling)]);
  }

  void point_at_scales(const LtProblem& p) const {
    if (p.a.scales != nullptr) set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, p.a.scales);
    if (p.b.scales != nullptr) set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, p.b.scales);
  }
};

namespace {

using PlanKey = std::array<std::int64_t, 13>;

PlanKey key_of(const LtProblem& p) {
  const auto kind = [](const LtMatrix& x) -> std::int64_t {
    return static_cast<int>(x.dtype) << 4 | static_cast<int>(x.scaling) << 2 | (x.along_k ? 2 : 0) |
           (x.scales != nullptr ? 1 : 0);
  };
  return {p.batch,
          p.m,
          p.n,
          p.k,
          kind(p.a),
          p.a.leading,
          p.a.batch_stride,
          kind(p.b),
          p.b.leading,
          p.b.batch_stride,
          kind(p.out),
          p.out.leading,
          p.out.batch_stride};
}

}  // namespace

struct LtProducts::State {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  std::map<PlanKey, LtPlan> plans;

  const LtPlan& plan_for(const LtProblem& problem) {
    const PlanKey key = key_of(problem);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
    if (plans.size() >= 4096) plans.clear();  // Experts' row counts and the KV cache keep changing shape.
    LtPlan plan(problem);
    plan.point_at_scales(problem);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.out.get(),
                                       plan.out.get(), preference.get(), 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_lt(status, "cublasLtMatmulAlgoGetHeuristic");
    if (status == CUBLAS_STATUS_SUCCESS && found > 0) plan.algorithm = best.algo;
    return plans.emplace(key, std::move(plan)).first->second;
  }
};

LtProducts::LtProducts() : state_(std::make_unique<State>()) {
  cublasLtHandle_t handle = nullptr;
  check_lt(cublasLtCreate(&handle), "cublasLtCreate");
  state_->handle.reset(handle);
  cublasLtMatmulPreference_t preference = nullptr;
  check_lt(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
  state_->preference.reset(preference);
  const auto prefer = [preference](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_lt(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
             "cublasLtMatmulPreferenceSetAttribute");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{Context::workspace_bytes});
  // Parts of a split sum must not be rounded to the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, std::uint32_t{16});
  }
}

LtProducts::~LtProducts() = default;

bool LtProducts::start(const LtProblem& problem, const Context& context) {
  if (const char* rule = broken_rule(problem, context.capability)) {
    throw Error(fmt::format("cuda: cuBLASLt cannot multiply {} x {} x {} in {} and {}: {}", problem.n, problem.k,
                            problem.m, to_string(problem.b.dtype), to_string(problem.a.dtype), rule));
  }
  const LtPlan& plan = state_->plan_for(problem);
  if (!plan.algorithm) return false;
  plan.point_at_scales(problem);
  const float alpha = 1, beta = problem.accumulate ? 1 : 0;
  check_lt(
      cublasLtMatmul(state_->handle.get(), plan.operation.get(), &alpha, problem.a.data, plan.a.get(), problem.b.data,
                     plan.b.get(), &beta, problem.out.data, plan.out.get(), problem.out.data, plan.out.get(),
                     &*plan.algorithm, context.workspace, Context::workspace_bytes, context.stream),
      "cublasLtMatmul");
  if (is_fp8(problem.a.dtype)) ++context.routes->fp8;
  return true;
}

}  // namespace tessera::detail::cuda
