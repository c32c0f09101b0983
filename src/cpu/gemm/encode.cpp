// Quantization in one pass. A thread takes a tile that fits in its second-level cache, and makes all of its scales and
// codes while it is there.

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "cpu/float_runs.hpp"
#include "cpu/gemm/quantize.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace gemm {
namespace {

constexpr std::int64_t tile_bytes = 192 << 10;

class OnePassEncoder {
 public:
  OnePassEncoder(const kernels::Encode& kernel, const Context& context)
      : kernel_(kernel), context_(context), x_(Stack::wide("encode", {kernel.x})) {
    for (const kernels::Encode::Target& target : kernel.targets) {
      require_code_type("encode", target.codes.values.dtype);
      outputs_.push_back({target, Stack({kernel.x, target.factors, target.factor_block}), Stack(target.codes)});
      outputs_.back().errors.resize(context.threads);
    }
    if (x_.size() > 0) choose_tiles();
  }

  void run() {
    const ThreadScratch room(context_, kernel_.up ? height_ * width_ : 0);
    for (Output& output : outputs_) {
      const View& scales = output.target.codes.scales.value();
      if (output.spans_tiles) output.maxima.resize(scales.size() * context_.threads);
    }
    for_each_tile(room, [&](Output& output, const Tile& tile) {
      output.spans_tiles ? add_maxima(output, tile) : encode_within(output, tile);
    });
    // A block that spans tiles has its scale only now, so its codes take a second read.
    for (Output& output : outputs_) {
      if (output.spans_tiles) finish_maxima(output);
    }
    if (std::ranges::any_of(outputs_, &Output::spans_tiles)) {
      for_each_tile(room, [&](Output& output, const Tile& tile) {
        if (output.spans_tiles) write_codes(output, tile);
      });
    }
    for (Output& output : outputs_) {
      RangeErrorCounts total;
      for (const RangeErrorCounts own : output.errors) total += own;
      if (output.target.counts) add_counts(total, kernel_.x.size(), *output.target.counts);
    }
  }

 private:
  struct Output {
    const kernels::Encode::Target& target;
    Stack multiplied, codes;
    bool spans_tiles = true;
    std::vector<std::int32_t> maxima{};      ///< Each thread's amaxes, if blocks span tiles.
    std::vector<RangeErrorCounts> errors{};  ///< Each thread's counts.
  };

  struct Tile {
    std::int64_t matrix;
    Region region;
    Operand values;
    std::int64_t coming;  ///< The prefetch distance, as in `Band`.
    int thread;
  };

  /// Tiles start where blocks do, except for blocks that span a whole side.
  void choose_tiles() {
    std::int64_t row_step = 1, column_step = 64;
    bool whole_rows = false;
    for (const Output& output : outputs_) {
      const ScaleBlock block = output.codes[0].scales.block;
      if (block.rows != ScaleBlock::all) row_step = std::min(std::lcm(row_step, block.rows), x_.rows());
      if (block.columns != ScaleBlock::all) column_step = std::min(std::lcm(column_step, block.columns), x_.columns());
      whole_rows = whole_rows || block.columns == ScaleBlock::all;
    }
    const std::int64_t elements = tile_bytes / size_of(kernel_.x.dtype);
    const auto fitting = [elements](std::int64_t other, std::int64_t step, std::int64_t extent) {
      return std::min(round_up(even_step(extent, std::max(elements / other, step)), step), extent);
    };
    width_ = whole_rows ? x_.columns() : fitting(row_step, column_step, x_.columns());
    height_ = fitting(width_, row_step, x_.rows());
    for (Output& output : outputs_)
      output.spans_tiles = output.codes[0].scales.block.rows == ScaleBlock::all && height_ < x_.rows();
  }

  template <class Body>
  void for_each_tile(const ThreadScratch& room, const Body& body) {
    const std::int64_t down = ceil_div(x_.rows(), height_), across = ceil_div(x_.columns(), width_);
    const auto locate = [&](std::int64_t index) {
      const Region region{Range{0, x_.rows()}.piece(index / across % down * height_, height_),
                          Range{0, x_.columns()}.piece(index % across * width_, width_)};
      return Tile{index / across / down, region, x_[index / across / down].part(region)};
    };
    const std::int64_t count = x_.size() * down * across;
    for_each_item(context_, count, height_ * width_, [&](std::int64_t index, int thread) {
      Tile tile = locate(index);
      tile.thread = thread;
      if (kernel_.up) {
        tile.values = gated(tile.values, room.of(thread));
      } else {
        tile.coming = locate(std::min(index + 1, count - 1)).values.data - tile.values.data;
      }
      for (Output& output : outputs_) body(output, tile);
    });
  }

  /// The SwiGLU of a tile of gates.
  Operand gated(const Operand& gates, float* room) const {
    const RowMath& math = row_math();
    const View out = View::of(room, gates.dtype, {gates.rows, gates.columns});
    std::array<Chunk, 2> buffers;
    for (std::int64_t i = 0; i < gates.rows; ++i) {
      const std::int64_t start = (gates.at(i, 0) - kernel_.x.data()) / size_of(gates.dtype);
      for_each_chunk(0, gates.columns, [&](std::int64_t first, std::int64_t count) {
        float* result = place_for_floats(out, i * gates.columns + first, buffers[0].data());
        math.swiglu(read_floats(kernel_.x, start + first, count, buffers[0].data()),
                    read_floats(*kernel_.up, start + first, count, buffers[1].data()), result, count);
        write_floats(out, i * gates.columns + first, count, result);
      });
    }
    return Operand::of({out});
  }

  static Operand multiplied(const Output& output, const Tile& tile) {
    Operand x = tile.values;
    x.scales = output.multiplied[tile.matrix].part(tile.region).scales;
    return x;
  }

  static void encode_within(Output& output, const Tile& tile) {
    const Operand codes = output.codes[tile.matrix].part(tile.region);
    const Scales& scales = codes.scales;
    const Dims grid = scales.block.grid(codes.rows, codes.columns);
    auto* first = const_cast<float*>(scales.data);
    const std::int64_t lines = grid[1] == scales.row_stride ? 1 : grid[0], length = grid[0] * grid[1] / lines;
    for (std::int64_t i = 0; i < lines; ++i) std::fill_n(first + i * scales.row_stride, length, 0.0F);
    raise_maxima(multiplied(output, tile), {0, codes.rows}, scales.block, reinterpret_cast<std::int32_t*>(first),
                 scales.row_stride);
    for (std::int64_t i = 0; i < lines; ++i)
      make_scales(first + i * scales.row_stride, length, codes.dtype, output.target.power_of_two);
    write_codes(output, tile);
  }

  void add_maxima(Output& output, const Tile& tile) const {
    const Scales scales = output.codes[tile.matrix].part(tile.region).scales;
    const View& all = *output.target.codes.scales;
    std::int32_t* own = &output.maxima[tile.thread * all.size() + (scales.data - all.data<float>())];
    raise_maxima(multiplied(output, tile), {0, tile.values.rows}, scales.block, own, 0);
  }

  void finish_maxima(Output& output) const {
    const View& scales = *output.target.codes.scales;
    const std::int64_t count = scales.size();
    for (std::int64_t i = 0; i < count; ++i) {
      std::int32_t largest = 0;
      for (int thread = 0; thread < context_.threads; ++thread)
        largest = std::max(largest, output.maxima[thread * count + i]);
      scales.data<float>()[i] = std::bit_cast<float>(largest);
    }
    make_scales(scales.data<float>(), count, output.target.codes.values.dtype, output.target.power_of_two);
  }

  static void write_codes(Output& output, const Tile& tile) {
    output.errors[tile.thread] += quantize_band({.x = multiplied(output, tile),
                                                 .rows = {0, tile.values.rows},
                                                 .codes = output.codes[tile.matrix].part(tile.region),
                                                 .zero_points = {&Scales::zero},
                                                 .coming = tile.coming});
  }

  const kernels::Encode& kernel_;
  const Context& context_;
  Stack x_;
  std::vector<Output> outputs_;
  std::int64_t height_ = 1, width_ = 1;
};

}  // namespace
}  // namespace gemm

void run(const kernels::Encode& kernel, const Context& context) { gemm::OnePassEncoder(kernel, context).run(); }

}  // namespace tessera::detail::cpu
