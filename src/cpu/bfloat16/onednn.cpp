#include <array>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/gemm/one_thread.hpp"
#include "cpu/gemm/onednn_matmul.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu {
namespace {

using product::Operand;

dnnl::memory::desc described(const Operand& x) {
  const std::int64_t size = size_of(x.dtype);
  const auto type = x.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  return {{x.rows, x.columns}, type, {x.row_bytes / size, x.column_bytes / size}};
}

class OneDnnLibrary final : public GemmLibrary {
 public:
  void multiply(const Operand& a, const Operand& b, const Operand& out, bool accumulate) override {
    const product::OneThread alone;
    try {
      const Plan plan = plan_for(a, b, out, accumulate);
      // With a scratchpad of its own for each call, a primitive may run on any thread, and on several at once.
      const dnnl::memory scratchpad(plan.scratchpad, engine_);
      dnnl::stream stream(engine_);
      plan.primitive.execute(stream, {{DNNL_ARG_SRC, {described(a), engine_, a.data}},
                                      {DNNL_ARG_WEIGHTS, {described(b), engine_, b.data}},
                                      {DNNL_ARG_DST, {described(out), engine_, out.data}},
                                      {DNNL_ARG_SCRATCHPAD, scratchpad}});
      stream.wait();
    } catch (const dnnl::error& error) {
      throw Error(std::string("gemm: oneDNN failed: ") + error.what());
    }
  }

  bool is_fast(const Operand& a, const Operand& b, const Operand& out, bool accumulate) override {
    const product::OneThread alone;
    try {
      return !plan_for(a, b, out, accumulate).is_reference;
    } catch (const dnnl::error&) {  // It has no kernel at all.
      return false;
    }
  }

 private:
  struct Plan {
    dnnl::matmul primitive;
    dnnl::memory::desc scratchpad;
    bool is_reference = false;  ///< Plain loops, which oneDNN falls back on.
  };
  using Key = std::array<std::int64_t, 10>;
  static constexpr std::size_t most_plans = 1024;

  // oneDNN has a cache too, but asking it takes longer than AMX needs for a block.
  Plan plan_for(const Operand& a, const Operand& b, const Operand& out, bool accumulate) {
    const Key key{a.rows,      a.columns,      b.columns,     a.row_bytes,      a.column_bytes,
                  b.row_bytes, b.column_bytes, out.row_bytes, out.column_bytes, accumulate ? 1 : 0};
    const std::lock_guard lock(mutex_);
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    dnnl::post_ops then;
    if (accumulate) then.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(then);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const auto description = product::onednn_matmul(engine_, attributes, described(a), described(b), described(out));
    if (plans_.size() == most_plans) plans_.clear();
    return plans_[key] = {dnnl::matmul(description), description.scratchpad_desc(),
                          std::string_view(description.impl_info_str()).starts_with("ref")};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::mutex mutex_;
  std::map<Key, Plan> plans_;
};

}  // namespace

std::shared_ptr<GemmLibrary> make_onednn_library() {
  if (!product::onednn_may_use(dnnl_cpu_isa_avx512_core)) return nullptr;  // There it imitates the instructions.
  return std::make_shared<OneDnnLibrary>();
}

}  // namespace tessera::detail::cpu
