// What cuDNN's fused attention computes. It stands in for the one file that uses cuDNN.

#include <algorithm>
#include <cmath>
#include <set>

#include "cuda/attention/fused.hpp"
#include "machine.hpp"

namespace tessera::detail::cuda {
namespace {

using namespace emulator;

/// Where element `i` of some of the heads lies among all of them. `run` is how many those have at one position.
std::int64_t place_of(const FusedShape& s, std::int64_t i, std::int64_t run) {
  return i / run * run * s.head_parts + i % run;
}

std::vector<float> read_all(const FusedShape& s, const void* data, std::int64_t positions, std::int64_t run) {
  std::vector<float> values(positions * run);
  for (std::int64_t i = 0; i < positions * run; ++i) values[i] = read_element(data, CUDA_R_16BF, place_of(s, i, run));
  return values;
}

void add_row(float* sum, const float* row, double factor, std::int64_t width) {
  for (std::int64_t i = 0; i < width; ++i) sum[i] += static_cast<float>(factor * row[i]);
}

void attend(const FusedShape& s, const FusedArrays& arrays) {
  const std::int64_t positions = s.batch * s.queries, queries = positions * s.heads, keys = s.batch * s.key_room;
  const std::vector<float> q = read_all(s, arrays.q, positions, s.heads * s.width),
                           k = read_all(s, arrays.k, keys, s.kv_heads * s.width);
  const std::vector<float> v = read_all(s, arrays.v, keys, s.kv_heads * s.v_width),
                           grad = read_all(s, arrays.grad, s.backward ? positions : 0, s.heads * s.v_width);
  std::vector<float> out =
      s.backward ? read_all(s, arrays.out, positions, s.heads * s.v_width) : std::vector<float>(queries * s.v_width);
  std::vector<float> dq(q.size()), dk(k.size()), dv(v.size());
  for (std::int64_t row = 0; row < queries; ++row) {
    const std::int64_t head = row % s.heads, position = row / s.heads % s.queries, batch = row / s.heads / s.queries;
    const auto key_row = [&](std::int64_t key) {
      return (batch * s.key_room + key) * s.kv_heads + head / (s.heads / s.kv_heads);
    };
    std::vector<double> scores(s.keys - s.queries + position + 1);
    for (std::int64_t key = 0; key < std::ssize(scores); ++key)
      scores[key] = s.scale * dot(&q[row * s.width], &k[key_row(key) * s.width], s.width);
    float& log_total = static_cast<float*>(arrays.log_sum_exp)[(batch * s.heads + head) * s.queries + position];
    if (!s.backward) {
      const double largest = std::ranges::max(scores);
      double total = 0;
      for (const double score : scores) total += std::exp(score - largest);
      log_total = static_cast<float>(largest + std::log(total));
    }
    const double mean = s.backward ? dot(&out[row * s.v_width], &grad[row * s.v_width], s.v_width) : 0;
    for (std::int64_t key = 0; key < std::ssize(scores); ++key) {
      const std::int64_t at = key_row(key);
      const double probability = std::exp(scores[key] - log_total);
      if (!s.backward) {
        add_row(&out[row * s.v_width], &v[at * s.v_width], probability, s.v_width);
        continue;
      }
      const double dscore = s.scale * probability * (dot(&v[at * s.v_width], &grad[row * s.v_width], s.v_width) - mean);
      add_row(&dv[at * s.v_width], &grad[row * s.v_width], probability, s.v_width);
      add_row(&dq[row * s.width], &k[at * s.width], dscore, s.width);
      add_row(&dk[at * s.width], &q[row * s.width], dscore, s.width);
    }
  }
  // The room after the last key is left as it was.
  const auto write = [&s](void* to, const std::vector<float>& values, std::int64_t run, bool of_keys) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (!of_keys || i / run % s.key_room < s.keys) write_element(to, CUDA_R_16BF, place_of(s, i, run), values[i]);
    }
  };
  if (!s.backward) return write(arrays.out, out, s.heads * s.v_width, false);
  write(arrays.dq, dq, s.heads * s.width, false);
  write(arrays.dk, dk, s.kv_heads * s.width, true);
  write(arrays.dv, dv, s.kv_heads * s.v_width, true);
}

std::int64_t workspace_bytes(const FusedShape& s) {
  return 4096 + (s.backward ? settings().bytes_per_score * s.batch * s.heads * s.queries * s.keys : 0);
}

class FusedStandIn final : public FusedAttention {
 public:
  explicit FusedStandIn(cudaStream_t stream) : stream_(stream) {}

  FusedPlan prepare(const FusedShape& shape) override {
    if (!settings().cudnn) return {.refusal = "cuDNN is not installed"};
    if (settings().capability < 90 && std::max(shape.width, shape.v_width) > 128)
      return {.refusal = "cuDNN refuses it"};
    prepared_.insert(shape);
    return {workspace_bytes(shape)};
  }

  void start(const FusedShape& s, const FusedArrays& arrays, void* workspace) override {
    checked(false, [&] {
      require(prepared_.contains(s), "attention was started without a plan");
      require(s.width % 8 == 0 && s.v_width % 8 == 0 && std::max(s.width, s.v_width) <= 256,
              "cuDNN takes no such heads");
      require(s.heads % s.kv_heads == 0 && s.queries <= s.keys && s.keys <= s.key_room, "attention's extents disagree");
      const bool risky =
          s.width != s.v_width && std::min(s.width, s.v_width) >= 128 && (s.width != 192 || s.v_width != 128);
      require(!s.backward || (s.keys > 1 && !risky), "cuDNN's gradient is wrong for this shape");
      for (const void* data : {arrays.q, arrays.k, arrays.v, arrays.out, arrays.log_sum_exp, arrays.grad, arrays.dq,
                               arrays.dk, arrays.dv}) {
        require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0, "cuDNN needs arrays at multiples of 16 bytes");
      }
      use(stream_, workspace, workspace_bytes(s));
      ++counters().fused_attention;
      enqueue_kernel(stream_, [s, arrays] { attend(s, arrays); });
      return true;
    });
  }

 private:
  cudaStream_t stream_;
  std::set<FusedShape> prepared_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(cudaStream_t stream, bool /*unordered_sums*/) {
  return std::make_unique<FusedStandIn>(stream);
}

}  // namespace tessera::detail::cuda
