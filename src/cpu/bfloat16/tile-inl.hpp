// `PairKernels::multiply` and `add_scaled_sums`. This is included as pack-inl.hpp is.

/// The sums of a strip of a by a panel of b, in registers.
template <int Rows, int Vectors>
struct Tile {
  Vector sums[Rows][Vectors];

  TESSERA_PAIR_INLINE void clear() {
#pragma GCC unroll 24
    for (int e = 0; e < std::int64_t{Rows} * Vectors; ++e) sums[e / Vectors][e % Vectors] = zeros();
  }

  /// One pair of each row of a, times that pair of each column of b.
  TESSERA_PAIR_INLINE void add_pair(const Bfloat16Pair* a, std::int64_t a_stride, const Bfloat16Pair* b) {
    Vector columns[Vectors];
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < Vectors; ++j) columns[j] = load(b + j * pairs_per_vector);
#pragma GCC unroll 6
    for (std::int64_t i = 0; i < Rows; ++i) {
      const Vector row = splat(a + i * a_stride);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = add_dots(row, columns[j], sums[i][j]);
    }
  }

  /// `sums = sums * the run's scales + before`.
  TESSERA_PAIR_INLINE void scale_and_add(const PairRun& run, std::int64_t first_row, const float* before,
                                         std::int64_t stride) {
    if (run.column_scales != nullptr) {
#pragma GCC unroll 24
      for (std::int64_t e = 0; e < std::int64_t{Rows} * Vectors; ++e) {
        Vector& sum = sums[e % Rows][e / Rows];
        sum = times(sum, load(run.column_scales + e / Rows * pairs_per_vector));
      }
    }
    const float* row_scale = run.row_scales + first_row * run.row_scale_stride;
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i, row_scale += run.row_scale_stride, before += stride) {
      const Vector factor = splat(row_scale);
#pragma GCC unroll 4
      for (std::int64_t j = 0; j < Vectors; ++j)
        sums[i][j] = multiply_add(sums[i][j], factor, load(before + j * pairs_per_vector));
    }
  }

  template <bool Stream = false>
  TESSERA_PAIR_INLINE void store_floats(std::byte* to, std::int64_t row_bytes) const {
#pragma GCC unroll 24
    for (std::int64_t e = 0; e < std::int64_t{Rows} * Vectors; ++e) {
      std::byte* place = to + e / Vectors * row_bytes + e % Vectors * 64;
      Stream ? stream(sums[e / Vectors][e % Vectors], place) : store(sums[e / Vectors][e % Vectors], place);
    }
  }

  TESSERA_PAIR_INLINE void store_bfloat16(std::byte* to, std::int64_t row_bytes) const {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i, to += row_bytes) {
#pragma GCC unroll 2
      for (std::int64_t j = 0; j < Vectors; j += 2) {
        const Vector narrow = to_bfloat16(sums[i][j], sums[i][j + 1 < Vectors ? j + 1 : j]);
        j + 1 < Vectors ? store(narrow, to + j * 32) : store_first(narrow, to + j * 32, 32);
      }
    }
  }
};

/// Where a strip's sums come from and go to. At the right edge of the output, whole vectors would overrun it, so they
/// pass through the buffer in which they also rest between runs.
class StripSums {
 public:
  TESSERA_PAIR_INLINE explicit StripSums(const PairProduct& product)
      : product_(product), ragged_(product.columns % pairs_per_vector != 0) {}

  TESSERA_PAIR_INLINE void start(std::int64_t first_row, std::int64_t rows) {
    first_row_ = first_row;
    before_ = product_.before != nullptr ? product_.before + first_row * product_.before_stride : nothing.data();
    stride_ = product_.before != nullptr ? product_.before_stride : 0;
    if (!ragged_) return;
    copy_rows(before_, stride_ * 4, buffer_.data(), panel_columns * 4, rows, product_.columns * 4);
    from_buffer();
  }

  template <int Rows, int Vectors>
  TESSERA_PAIR_INLINE void add(Tile<Rows, Vectors>& tile, const PairRun& run, bool last) {
    tile.scale_and_add(run, first_row_, before_, stride_);
    const bool in_place = last && !ragged_;
    std::byte* out = product_.out + first_row_ * product_.out_row_bytes;
    std::byte* to = in_place ? out : reinterpret_cast<std::byte*>(buffer_.data());
    const std::int64_t row_bytes = in_place ? product_.out_row_bytes : panel_columns * 4;
    if (last && product_.out_type == DType::bfloat16) {
      tile.store_bfloat16(to, row_bytes);
    } else if (in_place && product_.stream) {
      tile.template store_floats<true>(to, row_bytes);
    } else {
      tile.store_floats(to, row_bytes);
    }
    from_buffer();
    if (last && ragged_)
      copy_rows(to, row_bytes, out, product_.out_row_bytes, Rows, product_.columns * size_of(product_.out_type));
  }

  /// Prefetches one row of what the strip will read and write.
  TESSERA_PAIR_INLINE void prefetch_row(std::int64_t row) const {
    const std::byte* out = product_.out + row * product_.out_row_bytes;
    const std::int64_t bytes = product_.stream ? 0 : product_.out_type == DType::float32 ? 256 : 128;
    for (std::int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(out + offset, 0, 2);
    if (product_.before == nullptr || static_cast<const void*>(product_.before) == product_.out) return;
    for (std::int64_t j = 0; j < panel_columns; j += pairs_per_vector)
      __builtin_prefetch(product_.before + row * product_.before_stride + j, 0, 2);
  }

 private:
  alignas(64) static constexpr std::array<float, panel_columns> nothing{};

  [[gnu::noinline]] static void copy_rows(const void* from, std::int64_t from_bytes, void* to, std::int64_t to_bytes,
                                          std::int64_t rows, std::int64_t bytes) {
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t j = 0; j < bytes; j += 64) {
        store_first(load_first(static_cast<const std::byte*>(from) + i * from_bytes + j, bytes - j),
                    static_cast<std::byte*>(to) + i * to_bytes + j, bytes - j);
      }
    }
  }
  TESSERA_PAIR_INLINE void from_buffer() {
    before_ = buffer_.data();
    stride_ = panel_columns;
  }

  alignas(64) std::array<float, strip_rows * panel_columns> buffer_;
  const PairProduct& product_;
  bool ragged_;
  std::int64_t first_row_ = 0;
  const float* before_ = nullptr;
  std::int64_t stride_ = 0;
};

/// Multiplies strips of `Rows` rows each.
template <int Rows, int Vectors>
void multiply_strips(const PairProduct& product, Range rows, Lookaheads* lookaheads) {
  const std::int64_t a_stride = product.a.stride, b_stride = product.b.stride;
  StripSums sums(product);
  for (std::int64_t row = rows.first; row < rows.end(); row += Rows) {
    sums.start(row, Rows);
    for (std::int64_t i = 0; lookaheads != nullptr && i < Rows; ++i) sums.prefetch_row(row + i);
    for (const PairRun& run : product.runs) {
      Tile<Rows, Vectors> tile;
      tile.clear();
      const Bfloat16Pair* a = product.a.data + row * a_stride + run.first;
      const Bfloat16Pair* b = product.b.data + run.first * b_stride;
      for (std::int64_t left = run.count; left > 0; left -= pairs_per_vector) {
        // Prefetches are spread out, since a burst of them would hold up the loads of the loop itself.
        if (lookaheads != nullptr) {
          (*lookaheads)[0].step();
          (*lookaheads)[1].step();
        }
#pragma GCC unroll 1
        for (const Bfloat16Pair* end = a + std::min(left, pairs_per_vector); a < end; ++a, b += b_stride)
          tile.add_pair(a, a_stride, b);
      }
      sums.add(tile, run, &run == &product.runs.back());
    }
  }
}

template <int Vectors>
void multiply_panel(const PairProduct& product, Lookaheads* lookaheads) {
  static constexpr std::array by_height{multiply_strips<1, Vectors>, multiply_strips<2, Vectors>,
                                        multiply_strips<3, Vectors>, multiply_strips<4, Vectors>,
                                        multiply_strips<5, Vectors>, multiply_strips<6, Vectors>};
  // Strips differ by one row at most, since a short strip has too few sums to hide the latency.
  const std::int64_t strips = ceil_div(product.rows, strip_rows), height = product.rows / strips;
  const std::int64_t in_taller = product.rows % strips * (height + 1);
  if (in_taller > 0) by_height[height](product, {0, in_taller}, lookaheads);
  by_height[height - 1](product, {in_taller, product.rows - in_taller}, lookaheads);
}

inline void multiply(const PairProduct& product, Lookaheads* lookaheads) {
  static constexpr std::array by_width{multiply_panel<1>, multiply_panel<2>, multiply_panel<3>, multiply_panel<4>};
  by_width[ceil_div(product.columns, pairs_per_vector) - 1](product, lookaheads);
}

template <int Vectors>
void add_scaled_rows(const PairProduct& product) {
  StripSums sums(product);
  for (std::int64_t row = 0; row < product.rows; ++row) {
    Tile<1, Vectors> tile;
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < Vectors; ++j)
      tile.sums[0][j] = load(product.a.data + row * product.a.stride + j * pairs_per_vector);
    sums.start(row, 1);
    sums.add(tile, product.runs[0], true);
  }
}

inline void add_scaled_sums(const PairProduct& product) {
  static constexpr std::array by_width{add_scaled_rows<1>, add_scaled_rows<2>, add_scaled_rows<3>, add_scaled_rows<4>};
  by_width[ceil_div(product.columns, pairs_per_vector) - 1](product);
}
