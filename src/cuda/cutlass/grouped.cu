// CUTLASS's pointer-array kernels. They share a file, since most of the time to compile one goes into what they share.

#include "cuda/cutlass/grouped.hpp"

#include <type_traits>

// clang-format off
#include <cutlass/cutlass.h>
#include <cutlass/version.h>
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
// clang-format on

#if CUTLASS_MAJOR == 4 && CUTLASS_MINOR == 3
// This release asks the driver for its version. A program that linked the driver could not start without one.
extern "C" __attribute__((weak)) CUresult cuDriverGetVersion(int* version) {
  return cudaDriverGetVersion(version) == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
#endif

namespace tessera::detail::cuda::hopper {

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <int First, int Second, int Third>
using Extents = cute::Shape<cute::Int<First>, cute::Int<Second>, cute::Int<Third>>;

using Shapes = cutlass::gemm::GroupProblemShape<cute::Shape<int, int, int>>;

template <class Element>
inline constexpr int per_access = 16 / sizeof(Element);

template <class A, class B, class LayoutA, class LayoutB, class Out, class Tile, class Cluster, class Schedule,
          class Addend = Out>
struct Build {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Addend, RowMajor*, per_access<Out>, Out, RowMajor*,
      per_access<Out>, cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative,
      cutlass::epilogue::fusion::LinearCombination<Out, float>>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>;
  using Mainloop =
      typename cutlass::gemm::collective::CollectiveBuilder<cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, A,
                                                            LayoutA, per_access<A>, B, LayoutB, per_access<B>, float,
                                                            Tile, Cluster, Stages, Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<Shapes, Mainloop, Epilogue>;
};

template <class LayoutA, class LayoutB, class Out>
using Bf16Kernel =
    typename Build<cutlass::bfloat16_t, cutlass::bfloat16_t, LayoutA*, LayoutB*, Out, Extents<128, 256, 64>,
                   Extents<2, 1, 1>, cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::Kernel;

template <int LinesOfB>
using Scaling = cutlass::detail::Sm90BlockwiseScaleConfig<1, LinesOfB, scale_tile>;

template <class A, class B, int LinesOfB, class Out, class Addend = Out>
using Fp8Kernel =
    typename Build<A, B, cute::tuple<RowMajor*, typename Scaling<LinesOfB>::LayoutSFA*>,
                   cute::tuple<ColumnMajor*, typename Scaling<LinesOfB>::LayoutSFB*>, Out, Extents<128, 128, 128>,
                   Extents<1, 2, 1>, cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperativeFP8Blockwise,
                   Addend>::Kernel;

/// Whether CUTLASS looks for scales where `scale_index` puts them. The kernel derives this from each group's shape.
template <int LinesOfB>
constexpr bool finds_our_scales() {
  constexpr int m = 37, n = 300, k = 640, i = 29, l = 261, j = 400;
  const auto shape = cute::make_shape(m, n, k, 1);
  return Scaling<LinesOfB>::tile_atom_to_shape_SFA(shape)(i, j, 0) == scale_index(i, m, j) &&
         Scaling<LinesOfB>::tile_atom_to_shape_SFB(shape)(l, j, 0) ==
             scale_index(l / LinesOfB, (n + LinesOfB - 1) / LinesOfB, j);
}

static_assert(finds_our_scales<1>() && finds_our_scales<128>());

/// An array of the table as CUTLASS's own type, whose other members are compile-time constants.
template <class Theirs, class Ours>
void hand_over(Theirs*& field, Ours* entries) {
  static_assert(sizeof(Theirs) == sizeof(Ours));
  field = reinterpret_cast<Theirs*>(entries);
}

template <class Kernel>
const char* start(const GroupedCall& call) {
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
  static_assert(sizeof(typename Kernel::SharedStorage) <= 232448, "a block of an H100 has no more shared memory");
  const GroupTable& table = call.table;
  typename Gemm::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  // Without shapes on the host, there is a block for each multiprocessor.
  arguments.problem_shape.num_groups = table.groups;
  hand_over(arguments.problem_shape.problem_shapes, table.shapes);
  hand_over(arguments.mainloop.ptr_A, table.a);
  hand_over(arguments.mainloop.ptr_B, table.b);
  hand_over(arguments.mainloop.dA, table.a_leading);
  hand_over(arguments.mainloop.dB, table.b_leading);
  if constexpr (sizeof(typename Kernel::ElementA) == 1) {
    arguments.mainloop.ptr_SFA = table.a_scales;
    arguments.mainloop.ptr_SFB = table.b_scales;
  }
  hand_over(arguments.epilogue.ptr_D, table.out);
  hand_over(arguments.epilogue.dD, table.out_leading);
  arguments.epilogue.thread.alpha = 1;
  arguments.epilogue.thread.beta = call.accumulate ? 1 : 0;
  if constexpr (!std::is_void_v<typename Kernel::ElementC>) {
    arguments.epilogue.ptr_C = const_cast<const typename Kernel::ElementD**>(arguments.epilogue.ptr_D);
    hand_over(arguments.epilogue.dC, table.out_leading);
  }
  arguments.hw_info.device_id = call.gpu;
  arguments.hw_info.sm_count = call.multiprocessors;

  if (Gemm::get_workspace_size(arguments) > call.workspace_bytes) return "the workspace is too small";
  Gemm gemm;
  cutlass::Status status = Gemm::can_implement(arguments);
  if (status == cutlass::Status::kSuccess) status = gemm.initialize(arguments, call.workspace, call.stream);
  if (status == cutlass::Status::kSuccess) status = gemm.run(call.stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

bool compiled() { return true; }

const char* multiply(Form form, const GroupedCall& call) {
  using cutlass::bfloat16_t;
  using E4 = cutlass::float_e4m3_t;
  using E5 = cutlass::float_e5m2_t;
  switch (form) {
    case Form::bf16_forward: return start<Bf16Kernel<RowMajor, ColumnMajor, bfloat16_t>>(call);
    case Form::bf16_input_gradient: return start<Bf16Kernel<RowMajor, RowMajor, bfloat16_t>>(call);
    case Form::bf16_weight_gradient: return start<Bf16Kernel<ColumnMajor, RowMajor, float>>(call);
    case Form::fp8_blocks:
      if (call.e5m2 == E5m2::b) break;
      if (call.e5m2 == E5m2::a) return start<Fp8Kernel<E5, E4, 128, bfloat16_t>>(call);
      // An addend takes the shared memory of one of the pipeline's six stages.
      return call.accumulate ? start<Fp8Kernel<E4, E4, 128, bfloat16_t>>(call)
                             : start<Fp8Kernel<E4, E4, 128, bfloat16_t, void>>(call);
    case Form::fp8_lines:
      if (call.e5m2 != E5m2::neither) break;
      return start<Fp8Kernel<E4, E4, 1, bfloat16_t>>(call);
    case Form::fp8_tiles:
      if (call.e5m2 == E5m2::b) return start<Fp8Kernel<E4, E5, 1, float>>(call);
      return call.e5m2 == E5m2::a ? start<Fp8Kernel<E5, E4, 1, float>>(call) : start<Fp8Kernel<E4, E4, 1, float>>(call);
  }
  return "there is no such kernel";
}

}  // namespace tessera::detail::cuda::hopper
