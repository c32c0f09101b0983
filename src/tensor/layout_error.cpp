#include "tessera/tensor/layout_error.hpp"

#include <utility>

namespace tessera {

Layout parse_layout(std::string_view text) {
  const Verdict verdict = try_parse_layout(text);
  if (verdict) return verdict.layout;
  throw LayoutError(verdict.fault, std::string(detail::describe("layout", {text.substr(0, 512)}, verdict).view()));
}

Layout detail::require(const Verdict& verdict, std::string_view operation,
                       std::initializer_list<const Layout*> operands) {
  if (verdict) return verdict.layout;
  std::string subject(operation);
  std::string_view joint = " of [";
  for (const Layout* operand : operands)
    subject.append(std::exchange(joint, " and [")).append(to_string(*operand)) += ']';
  throw LayoutError(verdict.fault, std::string(describe(subject, {}, verdict).view()));
}

}  // namespace tessera
