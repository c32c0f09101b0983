#include <array>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/gemm/one_thread.hpp"
#include "cpu/gemm/onednn_matmul.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu {
namespace {

using gemm::Operand;

dnnl::memory::desc described(const Operand& x) {
  const std::int64_t size = size_of(x.dtype);
  const auto type = x.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  return {{x.rows, x.columns}, type, {x.row_bytes / size, x.column_bytes / size}};
}

/// What one thread needs to call oneDNN. Finding a primitive in oneDNN's own cache, or even describing its arguments,
/// takes longer than AMX needs for a tile, so both are kept for each shape.
class Caller {
 public:
  explicit Caller(const dnnl::engine& engine) : engine_(engine), stream_(engine) {}

  void multiply(const Operand& a, const Operand& b, const Operand& out, bool accumulate) {
    const Plan& plan = plan_for(a, b, out, accumulate);
    if (scratchpad_.size() < plan.scratchpad_lines) scratchpad_.resize(plan.scratchpad_lines);
    const std::array<void*, 4> data{a.data, b.data, out.data, scratchpad_.data()};
    std::array<dnnl_exec_arg_t, 4> arguments{{{DNNL_ARG_SRC, nullptr},
                                              {DNNL_ARG_WEIGHTS, nullptr},
                                              {DNNL_ARG_DST, nullptr},
                                              {DNNL_ARG_SCRATCHPAD, nullptr}}};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      plan.memories[i].set_data_handle(data[i]);
      arguments[i].memory = plan.memories[i].get();
    }
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(plan.primitive.get(), stream_.get(), arguments.size(), arguments.data()),
        "could not execute a matmul");
    stream_.wait();
  }

  bool is_fast(const Operand& a, const Operand& b, const Operand& out, bool accumulate) {
    return !plan_for(a, b, out, accumulate).is_reference;
  }

 private:
  struct Plan {
    dnnl::matmul primitive;
    std::array<dnnl::memory, 4> memories;  ///< a, b, out and the scratchpad, without their data.
    std::size_t scratchpad_lines = 0;
    bool is_reference = false;  ///< Plain loops, which oneDNN falls back on.
  };
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  using Key = std::array<std::int64_t, 10>;
  static constexpr std::size_t most_plans = 1024;

  const Plan& plan_for(const Operand& a, const Operand& b, const Operand& out, bool accumulate) {
    const Key key{a.rows,      a.columns,      b.columns,     a.row_bytes,      a.column_bytes,
                  b.row_bytes, b.column_bytes, out.row_bytes, out.column_bytes, accumulate ? 1 : 0};
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    dnnl::post_ops then;
    if (accumulate) then.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(then);
    // With the caller's scratchpad, a primitive may run on any thread, and on several at once.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const auto description = gemm::onednn_matmul(engine_, attributes, described(a), described(b), described(out));
    const auto unbound = [this](const dnnl::memory::desc& desc) { return dnnl::memory(desc, engine_, nullptr); };
    if (plans_.size() == most_plans) plans_.clear();
    return plans_[key] = {dnnl::matmul(description),
                          {unbound(described(a)), unbound(described(b)), unbound(described(out)),
                           unbound(description.scratchpad_desc())},
                          (description.scratchpad_desc().get_size() + sizeof(Line) - 1) / sizeof(Line),
                          std::string_view(description.impl_info_str()).starts_with("ref")};
  }

  dnnl::engine engine_;
  dnnl::stream stream_;
  std::map<Key, Plan> plans_;
  std::vector<Line> scratchpad_;
};

class OneDnnLibrary final : public GemmLibrary {
 public:
  void multiply(const Operand& a, const Operand& b, const Operand& out, bool accumulate) override {
    try {
      with_caller([&](Caller& caller) { caller.multiply(a, b, out, accumulate); });
    } catch (const dnnl::error& error) {
      throw Error(std::string("gemm: oneDNN failed: ") + error.what());
    }
  }

  bool is_fast(const Operand& a, const Operand& b, const Operand& out, bool accumulate) override {
    bool fast = false;
    try {
      with_caller([&](Caller& caller) { fast = caller.is_fast(a, b, out, accumulate); });
    } catch (const dnnl::error&) {  // oneDNN has no kernel at all.
      return false;
    }
    return fast;
  }

 private:
  /// Lends `use` a caller that no other thread has.
  template <class Use>
  void with_caller(const Use& use) {
    const gemm::OneThread alone;
    const auto give_back = [this](std::list<Caller>* own) {
      const std::lock_guard lock(mutex_);
      idle_.splice(idle_.begin(), *own);
    };
    std::list<Caller> own;
    const std::unique_ptr<std::list<Caller>, decltype(give_back)> loan(&own, give_back);
    if (const std::lock_guard lock(mutex_); !idle_.empty()) own.splice(own.begin(), idle_, idle_.begin());
    use(own.empty() ? own.emplace_back(engine_) : own.front());
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::mutex mutex_;
  std::list<Caller> idle_;
};

}  // namespace

std::shared_ptr<GemmLibrary> make_onednn_library() {
  if (!gemm::onednn_may_use(dnnl_cpu_isa_avx512_core)) return nullptr;  // It emulates bfloat16 on any AVX-512.
  return std::make_shared<OneDnnLibrary>();
}

}  // namespace tessera::detail::cpu
