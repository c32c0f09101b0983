#include "runtime/kernel_checks.hpp"

#include <fmt/format.h>

#include <array>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {

void refuse_index(const IndexRange& range, std::int64_t index) {
  constexpr std::array subjects{"lookup: token id", "cross_entropy: target", "gather_rows: index", "sum_rows: place",
                                "row_dots: place",  "take_along: column",    "sort_keys: key"};
  const char* subject = subjects.at(static_cast<std::size_t>(range.use));
  if (range.use == IndexUse::token_id || range.use == IndexUse::target) {
    throw InputError(fmt::format("{} {} is outside the vocabulary of {} tokens", subject, index, range.limit));
  }
  throw InputError(fmt::format("{} {} is outside [{}, {})", subject, index, range.lowest, range.limit));
}

void refuse_group_size(bool outer, std::int64_t group, std::int64_t size) {
  throw InputError(fmt::format("{}: group {} has the negative size {}", outer ? "tgmm" : "gmm", group, size));
}

void refuse_group_total(bool outer, std::int64_t total, std::int64_t rows) {
  throw InputError(
      fmt::format("{}: the group sizes add up to {}, but there are {} rows", outer ? "tgmm" : "gmm", total, rows));
}

void require_group_sizes(bool outer, std::span<const std::int32_t> sizes, std::int64_t rows) {
  std::int64_t total = 0;
  for (std::int64_t group = 0; group < std::ssize(sizes); total += sizes[group++]) {
    if (sizes[group] < 0) refuse_group_size(outer, group, sizes[group]);
  }
  if (total > rows) refuse_group_total(outer, total, rows);
}

void require_choosable(std::int64_t k, std::int64_t columns, std::int64_t groups, std::int64_t kept_groups,
                       std::int64_t scored_per_group) {
  if (kept_groups < 1 || kept_groups > groups || columns % groups != 0 || k < 1 || k > columns / groups * kept_groups) {
    throw InputError(fmt::format("top_k: cannot choose {} of {} columns from {} of {} equal groups", k, columns,
                                 kept_groups, groups));
  }
  if (scored_per_group != 1 && scored_per_group != 2)
    throw InputError(fmt::format("top_k: a group is scored by its 1 or 2 best, not {}", scored_per_group));
}

void require_enough_columns(const kernels::TopK& kernel) {
  require_choosable(kernel.choices.shape[1], kernel.scores.shape[1], kernel.groups, kernel.kept_groups,
                    kernel.scored_per_group);
}

void require_code_type(std::string_view operation, DType codes) {
  if (size_of(codes) == 1) return;
  throw Error(fmt::format("{}: codes must be e4m3, e5m2 or int8, not {}", operation, to_string(codes)));
}

void require_wide(std::string_view operation, const View& x) {
  if (size_of(x.dtype) > 1 && x.contiguous()) return;
  throw Error(fmt::format("{}: x must be contiguous float32 or bfloat16, but is {} with strides {}", operation,
                          to_string(x.dtype), to_string(x.strides)));
}

void require_matrix(const View& values) {
  if (values.dtype == DType::float16 || values.dtype == DType::int32) {
    throw Error(fmt::format("a matrix must be float32, bfloat16, e4m3, e5m2 or int8, not {}", to_string(values.dtype)));
  }
  // The stride along a single row or column is never used, so it may stand in for the unit stride.
  const auto is_dense = [&](std::size_t dim) { return values.strides[dim] == 1 || values.shape[dim] <= 1; };
  if (is_dense(values.shape.size() - 1) || is_dense(values.shape.size() - 2)) return;
  throw Error(fmt::format("a matrix needs a unit stride, but its strides are {}", to_string(values.strides)));
}

void require_product_output(const View& out) {
  if (out.strides.back() == 1 || out.shape.back() <= 1) return;
  throw Error(fmt::format("gemm: the output needs a unit stride along its rows, not {}", to_string(out.strides)));
}

}  // namespace tessera::detail
