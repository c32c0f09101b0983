// What the functions on a caller's buffers refuse, and in which words.

#include "comm/ranks.hpp"
#include "raw/caller_buffer.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// Hands out buffers that lie apart.
class Arena {
 public:
  explicit Arena(Device& device) : device_(device) {}

  raw::Buffer operator()(DType dtype, const Dims& shape, const Dims& strides = {}) {
    arrays_.push_back(device_.full(DType::float32, {1024}, 0));
    return {arrays_.back().view().data(), dtype, shape, strides};
  }

 private:
  Device& device_;
  std::vector<Array> arrays_;
};

raw::Buffer moved_by(raw::Buffer buffer, std::ptrdiff_t bytes) {
  buffer.data = static_cast<std::byte*>(buffer.data) + bytes;
  return buffer;
}

#define CHECK_REFUSED(call, words) CHECK_THAT(message_of<InputError>([&] { call; }), says(words))

TEST_CASE("gemm refuses what is wrong with an argument, and names it") {
  using enum DType;
  const auto own = make_device(1);
  Device& device = *own;
  Arena room(device);
  const raw::Buffer a = room(e4m3, {4, 8}), b = room(e4m3, {8, 6}), out = room(float32, {4, 6});
  const auto with_a = [&](const raw::Operand& changed) { raw::gemm(device, changed, b, out); };
  const auto with_out = [&](const raw::Buffer& changed) { raw::gemm(device, a, b, changed); };
  const auto with_scales = [&](const raw::Buffer& scales, ScaleBlock block) { with_a({a, scales, block}); };
  const std::int64_t kernels_so_far = device.usage().fp8_products;

  CHECK_REFUSED(with_a(room(e4m3, {32})), "gemm: a has the shape [32], but must be a matrix or a stack");
  CHECK_REFUSED(with_a(a.transposed()), "a is [8, 4] and b is [8, 6], but a needs as many columns as b has rows");
  CHECK_REFUSED(with_a(room(e4m3, {2, 4, 8})), "b has the shape [8, 6], but must be [matrices, k, n]");
  CHECK_REFUSED(raw::gemm(device, room(e4m3, {2, 4, 8}), room(e4m3, {3, 8, 6}), out), "a has 2 matrices, but b has 3");
  CHECK_REFUSED(with_a(room(float16, {4, 8})), "a is float16, but must be e4m3, e5m2, int8, bfloat16 or float32");
  CHECK_REFUSED(with_a(room(e4m3, {-4, 8})), "a cannot have the shape [-4, 8]");
  CHECK_REFUSED(with_a(room(e4m3, {1LL << 40, 1LL << 40})), "a cannot have the shape");
  CHECK_REFUSED(with_a(room(e4m3, {4, 8}, {8})), "Give one for each dimension");
  CHECK_REFUSED(with_a(room(e4m3, {4, 8}, {-8, 1})), "negative or too large");
  CHECK_REFUSED(with_a(room(e4m3, {4, 8}, {1LL << 62, 1})), "negative or too large");
  CHECK_REFUSED(with_a(room(e4m3, {4, 8}, {16, 2})), "its rows or its columns must be contiguous");
  CHECK_REFUSED(with_a(room(e4m3, {4, 8}, {7, 1})), "contiguous and apart");
  CHECK_REFUSED(with_a(raw::Buffer{nullptr, e4m3, {4, 8}}), "its pointer is null");
  CHECK_REFUSED(with_a(moved_by(room(bfloat16, {4, 8}), 1)), "its address must be a multiple of 2");
  CHECK_REFUSED(with_a(raw::Buffer{a.data, e4m3, {4, 8}, {}, raw::Location{DeviceKind::cuda, 5}}),
                "a is on GPU 5, but the device computes on");

  CHECK_REFUSED(with_scales(room(float32, {4, 1}), {1, 4}),
                "a is [4, 8] in blocks of 1 x 4, so its scales must be [4, 2]");
  CHECK_REFUSED(with_scales(room(float32, {1, 4}), ScaleBlock::per_row()), "must be [4, 1], not [1, 4]");
  CHECK_REFUSED(with_scales(room(float32, {}), ScaleBlock::per_row()), "blocks of 1 x all");
  CHECK_REFUSED(with_scales(room(float32, {4}), ScaleBlock::per_tensor()), "must be [1, 1], not [4]");
  CHECK_REFUSED(with_scales(room(float32, {4, 2}), {0, 4}), "each side must be 1 or more");
  CHECK_REFUSED(with_scales(room(bfloat16, {4, 2}), {1, 4}), "the scales buffer of a is bfloat16, but must be float32");
  CHECK_REFUSED(with_scales({out.data, float32, {4, 2}}, {1, 4}), "out overlaps the scales buffer of a");

  CHECK_REFUSED(with_out(room(float32, {6, 4})), "out has the shape [6, 4], but must be [m, n]: [4, 6]");
  CHECK_REFUSED(with_out(room(e4m3, {4, 6})), "out is e4m3, but must be float32 or bfloat16");
  CHECK_REFUSED(with_out(room(float32, {4, 6}, {0, 1})), "its elements overlap");
  CHECK_REFUSED(with_out(room(float32, {4, 6}, {1, 1})), "its elements overlap");
  CHECK_REFUSED(with_out(moved_by({b.data, float32, {4, 6}}, 44)), "out overlaps b");
  CHECK(device.usage().fp8_products == kernels_so_far);
  CHECK_NOTHROW(with_out(moved_by({b.data, float32, {4, 6}}, 48)));
  CHECK_NOTHROW(raw::gemm(device, a, a.transposed(), room(float32, {4, 4})));
}

TEST_CASE("Grouped products refuse sizes that do not fit") {
  using enum DType;
  const auto own = make_device(1);
  Device& device = *own;
  Arena room(device);
  const raw::Buffer a = room(e4m3, {4, 8}), b = room(e4m3, {2, 8, 8}), out = room(float32, {4, 8});
  const auto with_sizes = [&](const raw::GroupSizes& sizes) {
    raw::grouped_gemm(device, a, b, sizes, out);
    device.synchronize();
  };
  const std::vector fitting{1, 2}, too_many{2, 4}, negative{5, -1}, three{1, 1, 1};
  CHECK_REFUSED(with_sizes(too_many), "grouped_gemm: the group sizes add up to 6, but there are 4 rows");
  CHECK_REFUSED(with_sizes(negative), "group 1 has the negative size -1");
  CHECK_REFUSED(with_sizes(three), "there are 3 group sizes, but b has 2 matrices");
  CHECK_REFUSED(with_sizes(room(float32, {2})), "sizes is float32, but must be int32");
  CHECK_REFUSED(with_sizes(room(int32, {2, 1})), "must be [groups]");
  CHECK_REFUSED(with_sizes(raw::Buffer{out.data, int32, {2}}), "out overlaps sizes");
  const Array on_device = device.upload<std::int32_t>(too_many, {2});
  CHECK_REFUSED(with_sizes(raw::buffer_of(device, on_device)), "the group sizes add up to 6");
  CHECK_REFUSED(raw::grouped_gemm(device, a, a.transposed(), fitting, out), "must be [groups, k, n]");
  CHECK_REFUSED(raw::grouped_gemm(device, a, b, fitting, room(float32, {4, 8}, {1, 4})), "its rows must be contiguous");
  CHECK_REFUSED(raw::grouped_gemm_wgrad(device, a.transposed(), a, three, room(float32, {2, 8, 8})),
                "must be [groups, m, n]: [3, 8, 8]");
  CHECK_REFUSED(raw::grouped_gemm_wgrad(device, a.transposed(), a, too_many, room(float32, {2, 8, 8})), "add up to 6");
}

TEST_CASE("Quantizing refuses buffers that do not go together") {
  using enum DType;
  const auto own = make_device(1);
  Device& device = *own;
  Arena room(device);
  const raw::Buffer x = room(float32, {2, 4, 8}), codes = room(e4m3, {2, 4, 8}), scales = room(float32, {2});
  const ScaleBlock whole = ScaleBlock::per_tensor();
  CHECK_REFUSED(raw::quantize(device, x, room(int8, x.shape), scales, whole),
                "codes is int8, but must be e4m3 or e5m2");
  CHECK_REFUSED(raw::quantize(device, x, codes.transposed(), scales, whole), "must be that of x: [2, 4, 8]");
  CHECK_REFUSED(raw::quantize(device, x, codes, room(float32, {}), whole), "a grid for each matrix");
  CHECK_REFUSED(raw::quantize(device, x, codes, room(float32, {2}, {0}), whole), "its elements overlap");
  CHECK_REFUSED(raw::quantize(device, x, {x.data, e4m3, x.shape}, scales, whole), "codes overlaps x");
  CHECK_REFUSED(raw::quantize(device, x, codes, {codes.data, float32, {2}}, whole), "scales overlaps codes");
  CHECK_REFUSED(raw::quantize_with_scales(device, codes, codes, scales, whole), "x is e4m3");
  CHECK_REFUSED(raw::dequantize(device, x, x), "codes is float32");
  CHECK_REFUSED(raw::dequantize(device, codes, x.transposed()), "that of the codes");
  CHECK_REFUSED(scales.transposed(), "fewer than two dimensions");
}

TEST_CASE("Dispatch and combine refuse buffers that do not fit the plan") {
  using enum DType;
  std::vector<std::string> said;
  launch({}, on_device({}), [&](Rank& rank) {
    Arena room(rank.device());
    const auto note = [&](const std::function<void()>& call) { said.push_back(message_of<InputError>(call)); };
    const raw::Buffer choices = room(int32, {3, 2}), tokens = room(float32, {3, 4}), rows = room(float32, {6, 4});
    note([&] { const raw::DispatchPlan plan(rank, room(int32, {6}), 4); });
    note([&] { const raw::DispatchPlan plan(rank, room(int32, {3, 0}), 4); });
    note([&] { const raw::DispatchPlan plan(rank, choices, 4, {"data", "data"}); });
    const raw::DispatchPlan plan(rank, choices, 4);
    note([&] { raw::dispatch(plan, tokens, room(float32, {5, 4})); });
    note([&] { raw::dispatch(plan, room(float32, {2, 4}), rows); });
    note([&] { raw::dispatch(plan, tokens, room(bfloat16, {6, 4})); });
    note([&] { raw::dispatch(plan, room(e4m3, {3, 4}), room(e4m3, {6, 4}), room(float32, {3, 2})); });
    note([&] { raw::combine(plan, rows, tokens, room(float32, {2, 3})); });
    note([&] { raw::combine(plan, rows, {rows.data, float32, {3, 4}}); });
    note([&] { raw::combine_wgrad(plan, rows, tokens, room(bfloat16, {3, 2})); });
  });
  const std::vector<std::string> expected{"choices has the shape [6], but must be [tokens, k]",
                                          "each token needs an expert",
                                          "an axis is named twice",
                                          "dispatch: rows has 5 rows, but the plan gives this rank 6",
                                          "tokens has the shape [2, 4]",
                                          "rows is bfloat16, but must be float32",
                                          "tokens is e4m3, but must be float32 or bfloat16",
                                          "combine: weights has the shape [2, 3]",
                                          "tokens overlaps rows",
                                          "out is bfloat16, but must be float32"};
  REQUIRE(said.size() == expected.size());
  for (std::size_t i = 0; i < said.size(); ++i) CHECK_THAT(said[i], says(expected[i]));

  Rank planned = Rank::dry_run({{"expert", 4}});
  const raw::ConstBuffer choices{nullptr, int32, {8, 2}};
  CHECK_REFUSED(raw::DispatchPlan(planned, choices, 6), "6 experts cannot be divided equally among the 4 ranks");
  CHECK(raw::DispatchPlan(planned, choices, 8).group_sizes() == std::vector{8, 8});
}

#undef CHECK_REFUSED

}  // namespace
}  // namespace tessera::test
