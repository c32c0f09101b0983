#pragma once
// Turns rows as data sets have them (Alpaca, ShareGPT, named columns) into those that json_rows.hpp reads.

#include <string>
#include <vector>

#include "formats/json.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::detail {

/// A column's name as it is compared.
std::string folded_name(std::string_view name);

/// Whether the example has all the column's texts, as after a conversion that kept the old columns.
bool repeats_example(const Json& column, const Json& example);

/// The texts in a value, in order, without the roles of messages and without space around them.
void list_texts(const Json& value, std::vector<std::string_view>& texts);

/// A row in a standard form. Neither member is set for an empty row.
struct ShapedRow {
  Json row{};          ///< With "text", "messages", or "prompt" and "completion".
  std::string lack{};  ///< Why there is nothing to learn from the row, if it is only part of an example.
};

/// `is_table` says that lists come as text. Throws for a row of no known shape, or of two.
ShapedRow shape_row(Json row, const Columns& columns, bool is_table, const std::string& where);

/// Whether a row with these columns has a known shape.
bool has_row_columns(const std::vector<std::string>& names, const Columns& columns);

/// The error message for unknown columns: what a row needs, what it has instead, and how to name the columns.
std::string missing_columns(const std::vector<std::string>& names, const Columns& columns);

}  // namespace tessera::detail
