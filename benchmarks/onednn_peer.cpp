#include "onednn_peer.hpp"

#include <algorithm>
#include <unordered_map>

#include "cpu/gemm/onednn_matmul.hpp"

namespace tessera::bench {
namespace {

using detail::View;

Peer sgemm_peer(const View& a, const View& b, const View& out) {
  const auto order = [](const View& view) { return view.strides[1] == 1 ? 'N' : 'T'; };
  const auto leading = [](const View& view) { return std::max(view.strides[0], view.strides[1]); };
  return {"onednn_sgemm", [=](std::byte* weights) {
            const dnnl_status_t status =
                dnnl_sgemm(order(a), order(b), out.shape[0], out.shape[1], a.shape[1], 1, a.data<float>(), leading(a),
                           reinterpret_cast<float*>(weights), leading(b), 0, out.data<float>(), leading(out));
            dnnl::error::wrap_c_api(status, "sgemm failed");
          }};
}

dnnl::memory memory_of(const View& view, const dnnl::engine& engine) {
  const auto type = view.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  const dnnl::memory::desc layout({view.shape[0], view.shape[1]}, type,
                                  dnnl::memory::dims{view.strides[0], view.strides[1]});
  return {layout, engine, view.data()};
}

Peer matmul_peer(const View& a, const View& b, const View& out) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_SRC, memory_of(a, engine)},
                                                        {DNNL_ARG_WEIGHTS, memory_of(b, engine)},
                                                        {DNNL_ARG_DST, memory_of(out, engine)}};
  const auto layout = [&](int argument) { return arguments.at(argument).get_desc(); };
  const dnnl::matmul primitive(detail::cpu::gemm::onednn_matmul(engine, {}, layout(DNNL_ARG_SRC),
                                                                layout(DNNL_ARG_WEIGHTS), layout(DNNL_ARG_DST)));
  return {"onednn_matmul", [engine, arguments, primitive, stream = dnnl::stream(engine)](std::byte* weights) mutable {
            arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(weights);
            primitive.execute(stream, arguments);
            stream.wait();
          }};
}

}  // namespace

std::vector<DType> onednn_types() {
  if (!detail::cpu::gemm::onednn_may_use(dnnl_cpu_isa_avx512_core_bf16)) return {DType::float32};
  return {DType::float32, DType::bfloat16};
}

std::vector<Peer> onednn_peers(const View& a, const View& b, const View& out) {
  if (a.dtype == DType::bfloat16) return {matmul_peer(a, b, out)};
  return {sgemm_peer(a, b, out), matmul_peer(a, b, out)};
}

}  // namespace tessera::bench
