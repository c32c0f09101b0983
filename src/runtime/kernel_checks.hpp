#pragma once
// What every device refuses, in the same words.

#include <cstdint>
#include <span>
#include <string_view>

#include "tessera/runtime/kernels.hpp"

namespace tessera::detail {

/// The index of something that is not there.
inline constexpr std::int32_t nowhere = -1;

/// What a kernel takes an int32 for.
enum class IndexUse : std::uint8_t { token_id, target, gathered_row, summed_row, dotted_row, column, sort_key };

/// The values that an index may have: `[lowest, limit)`.
struct IndexRange {
  IndexUse use = IndexUse::token_id;
  std::int64_t lowest = 0, limit = 0;

  constexpr bool admits(std::int64_t index) const { return index >= lowest && index < limit; }
};

[[noreturn]] void refuse_index(const IndexRange& range, std::int64_t index);

/// `outer` tells `tgmm` from `gmm`.
[[noreturn]] void refuse_group_size(bool outer, std::int64_t group, std::int64_t size);
[[noreturn]] void refuse_group_total(bool outer, std::int64_t total, std::int64_t rows);
/// Throws one of those unless the groups fit in `rows`.
void require_group_sizes(bool outer, std::span<const std::int32_t> sizes, std::int64_t rows);

void require_choosable(std::int64_t k, std::int64_t columns, std::int64_t groups, std::int64_t kept_groups,
                       std::int64_t scored_per_group);
void require_enough_columns(const kernels::TopK& kernel);
void require_code_type(std::string_view operation, DType codes);
/// Contiguous float32 or bfloat16.
void require_wide(std::string_view operation, const View& x);
/// Of a type that products take, and with a unit stride along one of its last two dimensions.
void require_matrix(const View& values);
/// With a unit stride along the last one.
void require_product_output(const View& out);

}  // namespace tessera::detail
