#include "tessera/tensor/runtime_names.hpp"

#include <fmt/format.h>

#include <span>

namespace tessera {
namespace {

/// The names go through the notation, which holds the rules for them.
Names checked_dim_names(std::span<const Name> names) {
  std::string text;
  for (const Name& name : names) {
    if (DimNames(to_string(name)).all().size() != 1)
      throw LayoutError(Fault::invalid_layout, fmt::format("'{}' is not one dimension name.", to_string(name)));
    text += (text.empty() ? "" : " ") + to_string(name);
  }
  return DimNames(text).all();
}

}  // namespace

DimNames::DimNames(std::string_view text) {
  const Layout layout = parse_layout(text);
  if (!layout.axes().empty()) {
    throw LayoutError(Fault::invalid_layout,
                      fmt::format("only dimension names go here, not '{}'. To choose the result's layout, pass "
                                  "parse_layout(...).",
                                  text));
  }
  names_ = layout.names();
}

DimNames::DimNames(const Names& names) : names_(checked_dim_names({names.begin(), names.end()})) {}

DimNames::DimNames(std::initializer_list<Name> names) : names_(checked_dim_names({names.begin(), names.end()})) {}

const Name& DimNames::one() const {
  if (names_.size() == 1) return names_[0];
  throw LayoutError(Fault::invalid_layout,
                    fmt::format("exactly one dimension name goes here, not '{}'.", to_string(Layout(names_))));
}

}  // namespace tessera
