#include "support/bfloat16_units.hpp"

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/convert.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"

namespace tessera::test {
namespace {

namespace cpu = detail::cpu;
using cpu::gemm::Operand;

cpu::Bfloat16Units current_units;

void run_on(const char* name, const cpu::Bfloat16Units& units, const std::function<void()>& body) {
  if (device_kind() != DeviceKind::cpu) return;
  struct Restore {
    ~Restore() { current_units = {}; }
  } restore;
  INFO("on " << name);
  current_units = units;
  body();
}

class StandInLibrary final : public cpu::GemmLibrary {
 public:
  /// It declines some, so that both routes to it are tested.
  bool is_fast(const Operand& a, const Operand& /*b*/, const Operand& /*out*/, bool /*accumulate*/) override {
    return a.columns % 2 == 0;
  }

  void multiply(const Operand& a, const Operand& b, const Operand& out, bool accumulate) override {
    const cpu::PairKernels& kernels = imitated_pair_kernels();
    const std::int64_t pairs = cpu::padded_pairs(a.columns), lines = detail::round_up(a.rows, cpu::pairs_per_vector);
    std::vector<float> rows(lines * pairs), panel(pairs * cpu::panel_columns), before(a.rows * cpu::panel_columns);
    const cpu::PairRun run{0, detail::ceil_div(a.columns, 2)};
    kernels.pack_rows(a, {{0, a.rows}, {0, a.columns}}, {rows.data(), pairs});
    for (std::int64_t j = 0; j < b.columns; j += cpu::panel_columns) {
      const std::int64_t columns = std::min(cpu::panel_columns, b.columns - j);
      kernels.pack_panel(b.transposed(), {{j, columns}, {0, a.columns}}, {panel.data(), cpu::panel_columns});
      for (std::int64_t i = 0; accumulate && i < a.rows; ++i)
        cpu::widen(out.at(i, j), out.dtype, &before[i * cpu::panel_columns], columns);
      kernels.multiply({a.rows,
                        columns,
                        {rows.data(), pairs},
                        {panel.data(), cpu::panel_columns},
                        {&run, 1},
                        before.data(),
                        cpu::panel_columns,
                        out.at(0, j),
                        out.row_bytes,
                        out.dtype},
                       nullptr);
    }
  }
};

}  // namespace

const cpu::Bfloat16Units& units_under_test() { return current_units; }

void for_each_dot_product(const std::function<void()>& body) {
  run_on("imitated AVX-512 BF16", {&imitated_pair_kernels()}, body);
  if (const cpu::PairKernels* real = cpu::avx512_pair_kernels()) run_on("AVX-512 BF16", {real}, body);
}

void with_gemm_library(const std::function<void()>& body) {
  const cpu::PairKernels* real = cpu::avx512_pair_kernels();
  const std::shared_ptr<cpu::GemmLibrary> onednn = cpu::make_onednn_library();
  run_on(onednn ? "oneDNN" : "a stand-in for oneDNN",
         {real != nullptr ? real : &imitated_pair_kernels(), onednn ? onednn : std::make_shared<StandInLibrary>(),
          /*least_library_work=*/0},
         body);
}

void for_each_bfloat16_path(const std::function<void()>& body) {
  for_each_dot_product(body);
  with_gemm_library(body);
}

}  // namespace tessera::test
