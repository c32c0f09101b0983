// What CUTLASS's kernels do with a table of groups. They cannot run on a CPU, so this stands in for that one file.

#include "cuda/cutlass/grouped.hpp"
#include "machine.hpp"

namespace tessera::detail::cuda::hopper {
namespace {

using namespace emulator;

struct GroupOperand {
  const void* data;
  cudaDataType type;
  std::int64_t lines, depth, leading;
  bool along_k;

  void require_fit_for_copy_engine() const {
    const std::int64_t size = element_bytes(type), inner = along_k ? depth : lines, outer = along_k ? lines : depth;
    require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && leading * size % 16 == 0 && inner * size % 16 == 0,
            "a group's pointer, leading dimension or contiguous extent is no multiple of 16 bytes");
    require(leading >= inner, "a group's lines overlap");
    require_resident(data, ((outer - 1) * leading + inner) * size);
  }

  std::vector<float> read() const {
    require_fit_for_copy_engine();
    std::vector<float> values(lines * depth);
    for (std::int64_t i = 0; i < lines * depth; ++i) {
      values[i] = read_element(data, type, along_k ? i / depth * leading + i % depth : i % depth * leading + i / depth);
    }
    return values;
  }
};

void multiply_group(Form form, const GroupedCall& call, int group) {
  const GroupTable& table = call.table;
  const E5m2 e5m2 = call.e5m2;
  const std::int64_t m = table.shapes[group].m, n = table.shapes[group].n, k = table.shapes[group].k;
  require(m >= 0 && n > 0 && k >= 0, "a group has a negative extent");
  if (m == 0) return;
  require(k > 0, "a group without k gets no zeros");
  const bool fp8 = form >= Form::fp8_blocks, outer = form == Form::bf16_weight_gradient;
  require(form != Form::fp8_blocks || e5m2 != E5m2::b, "there is no such kernel");
  require(form != Form::fp8_lines || e5m2 == E5m2::neither, "there is no such kernel");
  const auto type_of = [&](E5m2 operand) {
    return !fp8 ? CUDA_R_16BF : e5m2 == operand ? CUDA_R_8F_E5M2 : CUDA_R_8F_E4M3;
  };
  const cudaDataType out = outer || form == Form::fp8_tiles ? CUDA_R_32F : CUDA_R_16BF;
  const std::vector<float> a =
      GroupOperand{table.a[group], type_of(E5m2::a), m, k, table.a_leading[group], !outer}.read();
  const std::vector<float> b =
      GroupOperand{table.b[group], type_of(E5m2::b), n, k, table.b_leading[group], fp8 || form == Form::bf16_forward}
          .read();
  GroupOperand{table.out[group], out, m, n, table.out_leading[group], true}.require_fit_for_copy_engine();

  const std::int64_t step = fp8 ? 128 : k, span = form == Form::fp8_blocks ? 128 : 1, spans = (n + span - 1) / span;
  require(k % step == 0, "k is no whole number of tiles");
  if (fp8) require_resident(table.a_scales[group], m * (k / step) * 4);
  if (fp8) require_resident(table.b_scales[group], spans * (k / step) * 4);
  for (std::int64_t element = 0; element < m * n; ++element) {
    const std::int64_t i = element / n, j = element % n;
    double sum = call.accumulate ? read_element(table.out[group], out, i * table.out_leading[group] + j) : 0;
    for (std::int64_t tile = 0; tile < k / step; ++tile) {
      const double scale =
          fp8 ? double{table.a_scales[group][tile * m + i]} * table.b_scales[group][tile * spans + j / span] : 1;
      sum += scale * dot(&a[i * k + tile * step], &b[j * k + tile * step], step);
    }
    write_element(table.out[group], out, i * table.out_leading[group] + j, sum);
  }
}

}  // namespace

bool compiled() { return true; }

const char* multiply(Form form, const GroupedCall& call) {
  return checked<const char*>("a rule is broken", [&]() -> const char* {
    require(settings().capability == 90, "code for sm_90a runs on Hopper only");
    require(call.table.groups > 0 && call.multiprocessors > 0, "a grouped product has no groups, or no blocks");
    use(call.stream, call.table.shapes, call.table.groups * static_cast<std::int64_t>(sizeof(GroupShape)));
    use(call.stream, call.workspace, static_cast<std::int64_t>(call.workspace_bytes));
    ++counters().cutlass[static_cast<int>(form)];
    enqueue_kernel(call.stream, [form, call] {
      for (int group = 0; group < call.table.groups; ++group) multiply_group(form, call, group);
    });
    return nullptr;
  });
}

}  // namespace tessera::detail::cuda::hopper
