#pragma once
// A row's tools and calls, from the forms in which data sets have them.

#include <string>

#include "formats/json.hpp"

namespace tessera::detail {

/// The row's `tools`, or its older `functions`. Null if it has none.
Json tools_of_row(const Json& row, const std::string& where);

/// A message's `tool_calls`, or its older `function_call`, as a list. `tools` come from `tools_of_row`.
Json calls_of_message(const Json& message, const Json& tools, const std::string& where);

}  // namespace tessera::detail
