#pragma once
// The checks of kernel arguments that all devices share, so that their error messages match.

#include <cstdint>
#include <span>
#include <string_view>

#include "tessera/runtime/kernels.hpp"

namespace tessera::detail {

/// The index that means "no row".
inline constexpr std::int32_t nowhere = -1;

/// What a kernel uses an int32 index for.
enum class IndexUse : std::uint8_t { token_id, target, gathered_row, summed_row, dotted_row, column, sort_key };

/// The values that an index may have: `[lowest, limit)`.
struct IndexRange {
  IndexUse use = IndexUse::token_id;
  std::int64_t lowest = 0, limit = 0;

  constexpr bool admits(std::int64_t index) const { return index >= lowest && index < limit; }
};

[[noreturn]] void refuse_index(const IndexRange& range, std::int64_t index);

/// `outer` selects the name in the message: `tgmm` if true, else `gmm`.
[[noreturn]] void refuse_group_size(bool outer, std::int64_t group, std::int64_t size);
[[noreturn]] void refuse_group_total(bool outer, std::int64_t total, std::int64_t rows);
/// Throws unless the group sizes are non-negative and fit in `rows`.
void require_group_sizes(bool outer, std::span<const std::int32_t> sizes, std::int64_t rows);

void require_choosable(std::int64_t k, std::int64_t columns, std::int64_t groups, std::int64_t kept_groups,
                       std::int64_t scored_per_group);
void require_enough_columns(const kernels::TopK& kernel);
void require_code_type(std::string_view operation, DType codes);
/// Throws unless `x` is contiguous float32 or bfloat16.
void require_wide(std::string_view operation, const View& x);
/// Throws unless GEMMs take the type of `values`, and one of its last two dimensions has a unit stride.
void require_matrix(const View& values);
/// Throws unless the last dimension of `out` has a unit stride.
void require_product_output(const View& out);

}  // namespace tessera::detail
