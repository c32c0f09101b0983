#pragma once
// Layouts as types.

#include <concepts>
#include <type_traits>

#include "tessera/layout/refusal.hpp"

namespace tessera {

/// The type that `P` names. Its argument is in the one canonical spelling, so write `P` instead.
template <Text Canonical>
struct Static {
  using Carried = Static;  ///< The spec of a result that is asked for in this one.
  static constexpr Layout layout = try_parse_layout(Canonical.view()).layout;  ///< The layout as a value.
};

/// The spec of a tensor that carries its layout at run time. Operations on it reshard as needed, and return `Auto`.
struct Auto {
  using Carried = Auto;  ///< The spec of a result that is asked for in this one.
};

/// As the target of an operation: put the result in `Spec`'s layout, but give it the spec `Auto`.
template <class Spec>
struct Constraint {
  using Carried = Auto;                           ///< The result's spec.
  static constexpr Layout layout = Spec::layout;  ///< The result's layout.
};

/// A spec that names a layout: `P<...>` or a `Constraint`.
template <class Spec>
concept NamesLayout = std::same_as<decltype(Spec::layout), const Layout>;

/// Whether `P<Spelling>` would compile.
template <Text Spelling>
concept ValidLayout = static_cast<bool>(try_parse_layout(Spelling.view()));

namespace detail {

/// `type` is the spec that `Case::verdict` gives.
template <class Case>
struct Accepted {
  static constexpr LayoutText text = print(Case::verdict.layout);
  using type = Static<Text<text.size() + 1>(text.view())>;
};

template <class Case, bool = static_cast<bool>(Case::verdict)>
struct Decide {
  using Decision = Accepted<Case>;
};
template <class Case>
struct Decide<Case, false> {
  using Decision = RefusalOf<Case>;
};

/// The spec that a case's verdict gives, or a compiler error.
template <class Case>
using SpecOf = typename Decide<Case>::Decision::type;

template <Text Spelling>
struct Spelled {
  static constexpr Verdict verdict = try_parse_layout(Spelling.view());
  static constexpr Message message() { return describe("layout", {Spelling.view()}, verdict); }
};

}  // namespace detail

/// The spec of a layout, such as `PartitionSpec<"batch@data length heads@tensor head_dim">`. Spellings of one layout
/// are one type. It is an alias and cannot be deduced: generic code deduces `class Spec`.
template <Text Spelling>
using PartitionSpec = detail::SpecOf<detail::Spelled<Spelling>>;

/// Short for `PartitionSpec`.
template <Text Spelling>
using P = PartitionSpec<Spelling>;

namespace detail {

template <Text Spelling, bool JustOne>
struct Listed {
  static constexpr Verdict names = try_parse_names(Spelling.view());
  static constexpr Verdict verdict = names && JustOne && names.layout.rank() != 1
                                         ? refuse(Fault::invalid_layout, "exactly one dimension name goes here.")
                                         : names;
  static constexpr Message message() { return describe("names", {Spelling.view()}, verdict); }
};

/// Dimension names that were given as a template argument, checked, as the spec of a replicated tensor.
template <Text Spelling>
using NameList = SpecOf<Listed<Spelling, false>>;
template <Text Spelling>
using OneName = SpecOf<Listed<Spelling, true>>;

/// Hands a spec to a rule or an operation as whatever its parameter is: a layout, its names, or its one name.
struct Argument {
  const Layout& layout;

  constexpr operator const Layout&() const { return layout; }
  constexpr operator const Names&() const { return layout.names(); }
  constexpr operator const Name&() const { return layout.names()[0]; }
};

template <class Spec>
inline constexpr Argument argument{Spec::layout};

/// A rule applied to specs: its verdict, and the message if that is a refusal.
template <Text Operation, auto Rule, class... Specs>
struct Applied {
  static constexpr Verdict verdict = Rule(argument<Specs>...);
  static constexpr Message message() { return describe(Operation.view(), {print(Specs::layout).view()...}, verdict); }
};

template <class Spec>
struct Given {
  using type = Spec;
};

template <Text Operation, auto Rule, class... Specs>
constexpr auto decision() {
  if constexpr ((std::same_as<Specs, Refused> || ...)) {
    return std::type_identity<Given<Refused>>{};
  } else if constexpr ((std::same_as<typename Specs::Carried, Auto> || ...)) {
    return std::type_identity<Given<Auto>>{};
  } else {
    return std::type_identity<typename Decide<Applied<Operation, Rule, Specs...>>::Decision>{};
  }
}

/// The spec of an operation's result: `Auto` if an operand is, else what the rule says, or a compiler error.
template <Text Operation, auto Rule, class... Specs>
using Result = typename decltype(decision<Operation, Rule, Specs...>())::type::type;

/// The spec of a result whose layout the caller named, which it then has in any mode, unless `Outcome` is a refusal.
template <class Target, class Outcome>
using Named = std::conditional_t<std::same_as<Outcome, Refused>, Refused, typename Target::Carried>;

template <auto Rule, class... Specs>
concept Allowed = (std::same_as<Specs, Auto> || ...) || static_cast<bool>(Applied<"", Rule, Specs...>::verdict);

constexpr Verdict gradient_rule(const Layout& x) { return {x.gradient()}; }

}  // namespace detail

/// The spec of the gradient of a tensor with `Spec`: the two marks are exchanged.
template <class Spec>
using GradientSpec = detail::Result<"gradient", detail::gradient_rule, Spec>;

}  // namespace tessera
