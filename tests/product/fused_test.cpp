// The kernels that stand for several others, beside those.

#include <deque>

#include "product/product_twin.hpp"
#include "runtime/fused_kernels.hpp"

namespace tessera::test {
namespace {

TEST_CASE("Encode gives the bits of its separate passes") {
  Dice dice(1);
  for (int round = 0; round < 70; ++round) {
    const std::int64_t matrices = dice.one_of({1, 1, 3}),
                       rows = dice.one_of<std::int64_t>({0, dice.between(1, 20), dice.between(100, 300)});
    const std::int64_t columns =
        dice.one_of<std::int64_t>({0, dice.between(1, 200), 256, matrices == 1 ? dice.between(800, 2200) : 64});
    const Dims shape{matrices, rows, columns};
    const DType dtype = dice.one_of({DType::float32, DType::bfloat16});
    const auto random_values = [&] {
      std::vector<float> values(element_count(shape));
      // Over so many binades, some codes are subnormal and some underflow.
      for (float& value : values)
        value = std::ldexp(value_of(dice.code(DType::float32), DType::float32), -static_cast<int>(dice.between(0, 30)));
      if (!values.empty())
        values[dice.between(0, std::ssize(values) - 1)] = dice.one_of({0.0F, -0.0F, 1.0F, INFINITY, NAN});
      if (rows > 2 && dice.flip()) std::fill_n(values.begin(), 2 * columns, 0.0F);
      return values;
    };
    const std::vector<float> x = random_values(), up = random_values();
    const bool gated = dice.flip();
    const int threads = dice.one_of({1, 2, 3});
    const auto seed = static_cast<std::uint32_t>(dice.between(0, 1 << 30));
    CAPTURE(round, matrices, rows, columns, to_string(dtype), gated, threads);

    const auto outputs = [&](bool fused) {
      Dice choices(seed);
      const auto device = make_device(threads);
      const auto upload = [&](const std::vector<float>& values) {
        return device->convert(device->upload<float>(values, shape), dtype);
      };
      std::vector arrays{upload(x), upload(up)};
      kernels::Encode kernel{arrays[0].view(), gated ? std::optional(arrays[1].view()) : std::nullopt};
      const auto grid_of = [&](ScaleBlock block) {
        return Dims{matrices, block.grid(rows, columns)[0], block.grid(rows, columns)[1]};
      };
      for (std::int64_t count = choices.between(1, 2); count > 0; --count) {
        const ScaleBlock block = choices.block();
        kernels::Encode::Target target{
            {arrays.emplace_back(device->empty(choices.one_of({DType::e4m3, DType::e5m2}), shape)).view(),
             arrays.emplace_back(device->full(DType::float32, grid_of(block), 7)).view(), block}};
        target.power_of_two = choices.flip();
        target.counts = arrays.emplace_back(device->full(DType::float32, {3}, 1)).view();
        if (choices.flip()) {
          target.factor_block =
              choices.one_of({ScaleBlock::per_tensor(), ScaleBlock::per_row(), ScaleBlock::per_column()});
          std::vector<float> factors(element_count(grid_of(target.factor_block)));
          for (float& factor : factors) factor = static_cast<float>(choices.between(1, 999)) / 100;
          target.factors = arrays.emplace_back(device->upload<float>(factors, grid_of(target.factor_block))).view();
        }
        kernel.targets.push_back(target);
      }
      fused ? device->run(kernel) : detail::run_parts(kernel, *device);
      std::vector<float> all;
      for (const Array& array : std::span(arrays).subspan(2))
        std::ranges::copy(device->download<float>(array), std::back_inserter(all));
      return all;
    };
    if (device_kind() != DeviceKind::cpu && element_count(shape) > 20000) continue;  // The next test has a GPU's tiles.
    for_each_target([&] { require_identical(outputs(true), outputs(false)); });
  }
}

TEST_CASE("Encode in tiles of 128 gives the same bits and counts, however its results lie") {
  Dice dice(3);
  for (int round = 0; round < 24; ++round) {
    const Dims shape{dice.one_of({1, 2}), dice.one_of({1, 100, 128, 139, 256}), dice.one_of({1, 24, 128, 131, 264})};
    const DType dtype = round % 3 == 0 ? DType::float32 : DType::bfloat16,
                codes = dice.one_of({DType::e4m3, DType::e5m2});
    std::vector<float> values(element_count(shape));
    for (float& value : values)
      value = std::ldexp(value_of(dice.code(DType::float32), DType::float32), -static_cast<int>(dice.between(0, 40)));
    values[dice.between(0, std::ssize(values) - 1)] = dice.one_of({0.0F, 1.0F, INFINITY, NAN});
    const auto block = [&] { return dice.one_of<ScaleBlock>({{1, 128}, {128, 1}, {128, 128}}); };
    const std::array blocks{block(), block()};
    const bool gated = dice.flip(), power_of_two = dice.flip();
    CAPTURE(round, to_string(shape), gated);

    const auto device = make_device(1 + round % 3);
    const Array x = device->convert(device->upload<float>(values, shape), dtype);
    const auto outputs = [&](bool fused) {
      const Array counts = device->full(DType::float32, {3}, 1);
      std::vector<Array> room;
      const auto make = [&](DType type, const Dims& extents, bool transposed) {
        if (!transposed || !fused || !device->preferences().tensor_cores)
          return room.emplace_back(device->empty(type, extents)).view();
        return room.emplace_back(device->empty(type, {extents[0], extents[2], extents[1]})).view().transposed();
      };
      kernels::Encode kernel{x.view(), gated ? std::optional(x.view()) : std::nullopt};
      for (const int i : {0, 1}) {
        const Dims grid = blocks[i].grid(shape[1], shape[2]);
        const kernels::Matrix target{make(codes, shape, round % 2 == i),
                                     make(DType::float32, {shape[0], grid[0], grid[1]}, round % 4 < 2), blocks[i]};
        kernel.targets.push_back({.codes = target, .power_of_two = power_of_two, .counts = counts.view()});
      }
      fused ? device->run(kernel) : detail::run_parts(kernel, *device);
      std::vector<float> all = device->download<float>(counts);
      for (const auto& target : kernel.targets) {
        for (const detail::View& result : {target.codes.values, *target.codes.scales}) {
          const Array upright = device->empty(DType::float32, result.shape);
          device->run(kernels::Copy{result, upright.view()});
          std::ranges::copy(device->download<float>(upright), std::back_inserter(all));
        }
      }
      return all;
    };
    const std::int64_t before = device->usage().kernels;
    require_identical(outputs(true), outputs(false));
    CHECK(device->usage().kernels - before == 2 * 5 + 1 + 6 + (gated ? 1 : 0));  // So the first was one kernel.
  }
}

TEST_CASE("Encode makes gathered rows, normed rows and SwiGLU's gradients as their own kernels do") {
  Dice dice(4);
  for (int round = 0; round < 24; ++round) {
    const Dims shape{round % 3 == 2 ? 2 : 1, dice.one_of({3, 139}), dice.one_of({24, 131, 264})};
    const DType dtype = dice.one_of({DType::float32, DType::bfloat16});
    const auto block = [&] {
      return dice.one_of<ScaleBlock>({{1, 128}, {128, 1}, ScaleBlock::per_row(), ScaleBlock::per_column()});
    };
    const std::array blocks{block(), block()};
    const auto device = make_device(2);
    std::vector<Array> inputs;
    const auto random = [&](DType type, const Dims& extents) {
      std::vector<float> values(element_count(extents));
      for (float& value : values) value = static_cast<float>(dice.between(-999, 999)) / 317;
      return inputs.emplace_back(device->convert(device->upload<float>(values, extents), type)).view();
    };
    kernels::Encode source{.x = random(dtype, shape)};
    if (round % 3 == 0) {
      std::vector<std::int32_t> index(shape[1]);
      for (std::int32_t& slot : index) slot = static_cast<std::int32_t>(dice.between(-1, 2 * shape[1] - 1));
      source.rows = {inputs.emplace_back(device->upload<std::int32_t>(index, {shape[1]})).view(), 2};
      if (round % 2 == 0) source.rows->weights = random(DType::float32, {2 * shape[1]});
    } else if (round % 3 == 1) {
      source.rows = {std::nullopt, 1, random(DType::float32, {shape[1]}), random(DType::float32, {shape[2]})};
    } else {
      source.up = random(dtype, shape);
      source.grad = random(dtype, shape);
    }
    CAPTURE(round, to_string(shape), to_string(dtype));

    const auto outputs = [&](bool fused) {
      kernels::Encode kernel = source;
      std::vector<Array> results;
      for (std::size_t i = 0; i < (kernel.grad ? 4U : 2U); ++i) {
        const Dims grid = blocks[i % 2].grid(shape[1], shape[2]);
        const kernels::Matrix codes{
            results.emplace_back(device->empty(DType::e4m3, shape)).view(),
            results.emplace_back(device->empty(DType::float32, {shape[0], grid[0], grid[1]})).view(), blocks[i % 2]};
        (i < 2 ? kernel.targets : kernel.up_targets)
            .push_back({.codes = codes, .counts = results.emplace_back(device->full(DType::float32, {3}, 0)).view()});
      }
      fused ? device->run(kernel) : detail::run_parts(kernel, *device);
      std::vector<float> all;
      for (const Array& result : results) std::ranges::copy(device->download<float>(result), std::back_inserter(all));
      return all;
    };
    require_identical(outputs(true), outputs(false));
  }
}

TEST_CASE("A loss's narrow gradient is its float32 one, rounded") {
  const auto device = make_device(2);
  const Array targets = device->upload<std::int32_t>(std::vector{3, -1, 36}, {3});
  const Array statistics = device->empty(DType::float32, {1, 3, 2}), losses = device->empty(DType::float32, {3});
  const Array logits = device->empty(DType::float32, {3, 37}), narrow = device->full(DType::bfloat16, {3, 37}, NAN);
  for (const auto& wanted : {std::optional(narrow.view()), std::optional<detail::View>()}) {
    device->run(kernels::RandomNormal{logits.view(), {0, 0}, logits.shape(), 1, 1});
    device->run(kernels::LogSumExp{logits.view(), targets.view(), statistics.view().at(0), 0, 37});
    device->run(kernels::CrossEntropy{
        logits.view(), targets.view(), statistics.view(), losses.view(), 0, true, {}, {}, wanted});
  }
  require_identical(read_values(*device, narrow), read_values(*device, device->convert(logits, DType::bfloat16)));
}

TEST_CASE("A grouped weight gradient can add itself to a sum") {
  const auto [operands, sums, n] = GENERATE(table<DType, DType, int>({{DType::bfloat16, DType::float32, 16},
                                                                      {DType::e4m3, DType::float32, 16},
                                                                      {DType::bfloat16, DType::bfloat16, 16},
                                                                      {DType::float32, DType::float32, 3}}));
  for_each_multiplier([&] {
    const auto device = make_device(2);
    const Array a = device->full(operands, {8, 9}, 2), b = device->full(operands, {9, n}, 3),
                out = device->full(sums, {3, 8, n}, 1);
    const Array sizes = device->upload<std::int32_t>(std::vector{2, 0, 5}, {3});
    device->run(kernels::TransposedGroupedGemm{{a.view()}, {b.view()}, sizes.view(), out.view(), nullptr, true});
    std::vector<float> expected;
    for (const float sum : {13.0F, 1.0F, 31.0F}) expected.insert(expected.end(), out.size() / 3, sum);
    require_identical(read_values(*device, out), expected);
  });
}

TEST_CASE("AdamW's working copy is its new weights, rounded") {
  for_each_target([] {
    const auto device = make_device(2);
    const Dims shape{70001};
    std::array<Array, 4> state;
    for (Array& array : state) array = device->full(DType::float32, shape, 0.5F);
    device->run(kernels::RandomNormal{state[0].view(), {0}, shape, 1, 1});
    const std::vector<float> before = read_values(*device, device->convert(state[0], DType::bfloat16));
    const Array copy = device->full(DType::bfloat16, shape, 9);
    device->run(kernels::AdamW{state[0].view(), state[1].view(), state[2].view(), state[3].view(), 1, 0.1, 0.9, 0.95,
                               1e-8, 0.1, 3, copy.view()});
    require_identical(read_values(*device, copy), read_values(*device, device->convert(state[0], DType::bfloat16)));
    CHECK((read_values(*device, copy) != before));
  });
}

/// Two or three products of one kind, on three groups if they are grouped.
template <class Kernel>
class MergedTrial {
 public:
  static constexpr bool grouped = std::is_same_v<Kernel, kernels::GroupedGemm>;
  static constexpr bool outer = std::is_same_v<Kernel, kernels::TransposedGroupedGemm>;

  MergedTrial(Dice& dice, int round)
      : summed_(round % 2 == 0),
        out_type_(dice.one_of({DType::float32, DType::bfloat16})),
        sizes_{static_cast<int>(dice.between(0, 40)), 0, static_cast<int>(dice.between(1, 40))} {
    const std::int64_t rows = sizes_[0] + sizes_[2] + dice.one_of({0, 3}), m = outer ? dice.between(1, 40) : rows;
    std::int64_t n = dice.between(1, 150), k = outer ? rows : dice.between(1, 300);
    for (std::int64_t count = dice.between(2, 3); count > 0; --count) {
      const auto storage = [&](bool left) {
        return round % 3 == 0 ? random_storage(dice) : recipe_storage(dice, round % recipe_count, left);
      };
      if (!summed_) n = dice.between(0, 150);
      if (summed_ && !outer) k = dice.between(0, 600);
      parts_.push_back({{dice, storage(true), m, k},
                        {dice, storage(false), k, n, grouped ? 3 : 1},
                        outer ? Dims{3, m, n} : Dims{m, n}});
    }
  }

  void check(int threads) {
    const auto device = make_device(threads);
    const Array sizes = device->upload<std::int32_t>(sizes_, {3});
    std::vector<Kernel> products;
    std::vector<Array> outputs;
    for (Part& part : parts_) {
      if (!summed_ || outputs.empty()) outputs.push_back(device->full(out_type_, part.shape, NAN));
      Kernel& product = products.emplace_back(Kernel{.a = part.a.upload(*device), .b = part.b.upload(*device)});
      product.out = outputs.back().view();
      if constexpr (grouped) stack_scales(product.b);
      if constexpr (grouped || outer) product.sizes = sizes.view();
    }
    device->run(kernels::Merged<Kernel>{products, summed_});
    const std::size_t terms = summed_ ? products.size() : 1;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      require_admitted(read_values(*device, outputs[i]), sum_of(std::span(products).subspan(i, terms), *device));
  }

 private:
  struct Part {
    HostMatrix a, b;
    Dims shape;
  };

  static void stack_scales(kernels::Matrix& matrices) {
    if (!matrices.scales || matrices.scales->shape.size() == 3) return;
    matrices.scales->shape.insert(0, 3);
    matrices.scales->strides.insert(0, 0);
  }

  /// Of the products run one by one, which other tests compare with double precision.
  std::vector<Element> sum_of(std::span<const Kernel> terms, Device& device) const {
    // A device that fuses sums in float32, and rounds once. Any other rounds each term and each partial sum.
    const bool fuses = !device.preferences().gpu_fusions;
    std::vector<Element> sums(terms[0].out.size());
    if constexpr (!grouped) {
      if (!fuses) {  // These products add themselves to the sum, so it must have just their bits.
        const Array out = device.full(out_type_, terms[0].out.shape, 0);
        for (std::size_t i = 0; i < terms.size(); ++i) {
          Kernel term = terms[i];
          term.out = out.view();
          term.accumulate = i > 0;
          device.run(term);
        }
        std::ranges::transform(read_values(device, out), sums.begin(), [](float value) { return Element{value}; });
        return sums;
      }
    }
    double largest = 0;
    for (bool is_first = true; Kernel term : terms) {
      const Array out = device.empty(fuses ? DType::float32 : out_type_, term.out.shape);
      term.out = out.view();
      device.run(term);
      const std::vector<float> values = read_values(device, out);
      for (std::size_t i = 0; i < values.size(); ++i) {
        sums[i].value += values[i];
        if (!is_first) sums[i].tolerance += std::abs(values[i]) + std::abs(sums[i].value);
        largest = std::max<double>(largest, std::abs(values[i]));
      }
      is_first = false;
    }
    const double rounding = out_type_ == DType::bfloat16 ? 0x1p-8 : 0;
    for (Element& sum : sums) sum.tolerance = 4e-6 * largest + rounding * (fuses ? std::abs(sum.value) : sum.tolerance);
    return sums;
  }

  bool summed_;
  DType out_type_;
  std::vector<std::int32_t> sizes_;
  std::deque<Part> parts_;
};

template <class Kernel>
void check_merged_products() {
  Dice dice(2);
  for (int round = 0; round < 20; ++round) {
    CAPTURE(round);
    MergedTrial<Kernel> trial(dice, round);
    for_each_multiplier([&] { trial.check(1 + round % 3); });
  }
}

TEST_CASE("merged products give their parts' results, or the sum of those") {
  check_merged_products<kernels::Gemm>();
  check_merged_products<kernels::GroupedGemm>();
  check_merged_products<kernels::TransposedGroupedGemm>();
}

}  // namespace
}  // namespace tessera::test
