#include "cuda/attention/cudnn.hpp"

#include <dlfcn.h>

#include <string>

namespace tessera::detail::cuda {

/// The front end tries every major version of the CUDA runtime, and gives up if it finds two. It gets only ours.
static void* open_unless_other_runtime(const std::string& name, int mode) {
  const std::string runtime = "libcudart.so.";
  if (name.starts_with(runtime) && name != runtime + std::to_string(CUDART_VERSION / 1000)) return nullptr;
  return dlopen(name.c_str(), mode);
}

}  // namespace tessera::detail::cuda

// cuDNN is no part of the CUDA toolkit, so it is looked for when the program runs.
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#define dlopen tessera::detail::cuda::open_unless_other_runtime
#include <cudnn_frontend.h>
#undef dlopen

#include <map>
#include <unordered_map>
#include <vector>

#include "cuda/vendor_library.hpp"
#include "tessera/runtime/error.hpp"

/// The front end finds cuDNN's functions through this. A host program may define it too.
__attribute__((weak)) void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace tessera::detail::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;

enum Uid : std::uint8_t { q = 1, k, v, out, log_sum_exp, grad, dq, dk, dv };

/// Loads cuDNN, once. Returns why that failed, or nothing.
const std::string& load_cudnn() {
  static const std::string refusal = []() -> std::string {
    std::string failure;
    if (fe::cudnn_dlhandle == nullptr)
      fe::cudnn_dlhandle = open_vendor_library("cudnn", "libcudnn.so." + std::to_string(CUDNN_MAJOR), failure);
    return fe::cudnn_dlhandle != nullptr ? "" : "cuDNN is not installed (" + failure + ")";
  }();
  return refusal;
}

std::shared_ptr<Graph> describe(const FusedShape& s, bool unordered_sums) {
  const auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);

  // cuDNN counts [batch, heads, positions, width], with any strides.
  const auto lay_out = [&s](fe::graph::Tensor_attributes& tensor, Uid uid) -> fe::graph::Tensor_attributes& {
    tensor.set_uid(uid).set_name("tensor" + std::to_string(uid));
    if (uid == log_sum_exp) {
      return tensor.set_dim({s.batch, s.heads, s.queries, 1})
          .set_stride({s.heads * s.queries, s.queries, 1, 1})
          .set_data_type(fe::DataType_t::FLOAT);
    }
    const bool of_keys = uid == k || uid == v || uid == dk || uid == dv;
    const std::int64_t heads = of_keys ? s.kv_heads : s.heads;
    const std::int64_t width = uid == q || uid == k || uid == dq || uid == dk ? s.width : s.v_width;
    const std::int64_t position = s.head_parts * heads * width;
    return tensor.set_dim({s.batch, heads, of_keys ? s.keys : s.queries, width})
        .set_stride({(of_keys ? s.key_room : s.queries) * position, width, position, 1});
  };
  const auto input = [&](Uid uid) {
    fe::graph::Tensor_attributes tensor;
    return graph->tensor(lay_out(tensor, uid));
  };
  const auto causal = [&s](auto attributes) {
    attributes.set_attn_scale(s.scale);
    return s.keys == s.queries ? attributes.set_causal_mask(true) : attributes.set_causal_mask_bottom_right(true);
  };

  if (!s.backward) {
    const auto results =
        graph->sdpa(input(q), input(k), input(v), causal(fe::graph::SDPA_attributes().set_generate_stats(true)));
    lay_out(*results[0], out).set_output(true);
    lay_out(*results[1], log_sum_exp).set_output(true);
    return graph;
  }
  const auto results =
      graph->sdpa_backward(input(q), input(k), input(v), input(out), input(grad), input(log_sum_exp),
                           causal(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(!unordered_sums)));
  lay_out(*results[0], dq).set_output(true);
  lay_out(*results[1], dk).set_output(true);
  lay_out(*results[2], dv).set_output(true);
  return graph;
}

class CudnnAttention final : public FusedAttention {
 public:
  CudnnAttention(cudaStream_t stream, bool unordered_sums) : stream_(stream), unordered_sums_(unordered_sums) {}
  CudnnAttention(const CudnnAttention&) = delete;
  CudnnAttention& operator=(const CudnnAttention&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a cuDNN that has made a handle has the function that ends it.
  ~CudnnAttention() override {
    graphs_.clear();
    if (handle_ != nullptr) fe::detail::destroy_handle(handle_);
  }

  FusedPlan prepare(const FusedShape& shape) override {
    if (!load_cudnn().empty()) return {.refusal = load_cudnn()};
    if (const auto found = graphs_.find(shape); found != graphs_.end()) return found->second.plan;
    // None is dropped, since queued work may use any of them.
    if (graphs_.size() >= 256) return {.refusal = "cuDNN already has plans for 256 shapes, and each takes a second"};
    return graphs_.emplace(shape, build(shape)).first->second.plan;
  }

  void start(const FusedShape& shape, const FusedArrays& arrays, void* workspace) override {
    std::unordered_map<std::int64_t, void*> pointers{
        {q, arrays.q}, {k, arrays.k}, {v, arrays.v}, {out, arrays.out}, {log_sum_exp, arrays.log_sum_exp}};
    if (shape.backward) pointers.insert({{grad, arrays.grad}, {dq, arrays.dq}, {dk, arrays.dk}, {dv, arrays.dv}});
    fe::error_t status = graphs_.at(shape).graph->execute(handle_, pointers, workspace);
    if (status.is_good()) return;
    throw Error("cuda: cuDNN's attention failed: " + status.get_message() +
                ". TESSERA_CUDA_AVOID=cudnn does without it.");
  }

 private:
  struct Planned {
    FusedPlan plan;
    std::shared_ptr<Graph> graph{};
  };

  Planned build(const FusedShape& shape) try {
    if ((handle_ == nullptr && fe::detail::create_handle(&handle_) != CUDNN_STATUS_SUCCESS) ||
        fe::detail::set_stream(handle_, stream_) != CUDNN_STATUS_SUCCESS) {
      return {{.refusal = "cuDNN did not start"}};
    }
    const std::shared_ptr<Graph> graph = describe(shape, unordered_sums_);
    fe::error_t status = graph->build(handle_, {fe::HeurMode_t::A});
    if (!status.is_good()) return {{.refusal = "cuDNN refuses it (" + status.get_message() + ")"}};
    return {{graph->get_workspace_size()}, graph};
  } catch (const std::runtime_error& error) {
    return {{.refusal = std::string("cuDNN lacks a library or a function (") + error.what() + ")"}};
  }

  cudaStream_t stream_;
  cudnnHandle_t handle_ = nullptr;
  bool unordered_sums_;
  std::map<FusedShape, Planned> graphs_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(cudaStream_t stream, bool unordered_sums) {
  return std::make_unique<CudnnAttention>(stream, unordered_sums);
}

std::string cudnn_objection(const FusedShape& shape, bool unordered_sums, const std::string& properties_as_json) {
  if (!load_cudnn().empty()) return load_cudnn();
  const auto properties = std::make_shared<fe::DeviceProperties>();
  fe::error_t status = properties->deserialize({properties_as_json.begin(), properties_as_json.end()});
  const std::shared_ptr<Graph> graph = describe(shape, unordered_sums);
  graph->set_device_properties(properties).set_sm_version(90);
  if (status.is_good()) status = graph->validate();
  if (status.is_good()) status = graph->build_operation_graph();
  if (status.is_good()) status = graph->create_execution_plans({fe::HeurMode_t::A});
  if (status.is_good()) status = graph->check_support();
  return status.is_good() ? "" : "refused: " + status.get_message();
}

}  // namespace tessera::detail::cuda
