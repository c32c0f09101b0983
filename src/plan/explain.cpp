#include "tessera/plan/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "tessera/runtime/suggest.hpp"
#include "tessera/tensor.hpp"

namespace tessera {
namespace {
namespace explained {  // The operations have the names of the typed ones.

using detail::BinaryOp;
using detail::Value;

/// A question's operands on a rank, and its arguments on demand.
class Case {
 public:
  Case(const LayoutQuestion& question, Rank& rank)
      : question_(question), usual_extent_(std::lcm(16, rank.mesh().size())) {
    for (const Layout& layout : question.operands) {
      const Shape shape = extents(layout.names());
      require_fit("the operand", rank.mesh(), layout, shape);
      operands.push_back(detail::track(detail::full({&rank, layout, shape}, DType::float32, 0)));
    }
  }

  std::vector<Value> operands;

  const Value& a() const { return operands[0]; }
  const Value& b() const { return operands[1]; }
  const std::optional<Layout>& to() const { return question_.to; }

  const Names& list(const std::string& key) const {
    const auto found = question_.lists.find(key);
    if (found == question_.lists.end()) lacks(key);
    return found->second;
  }
  const Name& one(const std::string& key) const {
    if (list(key).size() != 1) throw InputError(fmt::format("explain: '{}' takes one name", key));
    return list(key)[0];
  }
  [[noreturn]] void lacks(const std::string& key) const {
    throw InputError(fmt::format("explain: {} needs '{}'", question_.operation, key));
  }

  Shape extents(const Names& dims) const {
    Shape shape;
    for (const Name& dim : dims) shape.push_back(extent(dim));
    return shape;
  }

  /// Throws if the rule refused.
  void check(const Verdict& verdict) const {
    if (operands.size() == 1) detail::require(verdict, question_.operation, {&a().layout()});
    if (operands.size() == 2) detail::require(verdict, question_.operation, {&a().layout(), &b().layout()});
  }

 private:
  std::int64_t extent(const Name& dim) const {
    if (const auto given = question_.sizes.find(to_string(dim)); given != question_.sizes.end()) return given->second;
    const bool is_whole = question_.operation == "split" && dim == one("whole") && !list("parts").contains(dim);
    return is_whole ? element_count(sizes(extents(list("parts")))) : usual_extent_;
  }

  const LayoutQuestion& question_;
  std::int64_t usual_extent_;
};

template <BinaryOp Op, auto Rule>
Value binary(const Case& in) {
  in.check(Rule(in.a().layout(), in.b().layout()));
  return detail::binary(Op, in.a(), in.b());
}

Value exp(const Case& in) {
  in.check(rules::nonlinear(in.a().layout()));
  return detail::unary(detail::UnaryOp::exp, in.a());
}

Value einsum(const Case& in) {
  const Verdict verdict = in.to() ? rules::einsum_to(in.a().layout(), in.b().layout(), *in.to())
                                  : rules::einsum(in.a().layout(), in.b().layout(), in.list("out"));
  in.check(verdict);
  return detail::einsum(in.a(), in.b(), verdict.layout);
}

Value sum(const Case& in) {
  const Verdict verdict =
      in.to() ? rules::sum_to(in.a().layout(), *in.to()) : rules::sum(in.a().layout(), in.list("over"));
  in.check(verdict);
  return detail::sum_to(in.a(), verdict.layout);
}

Value max(const Case& in) {
  in.check(rules::max(in.a().layout(), in.list("over")));
  return detail::max(in.a(), in.list("over"));
}

Value merge(const Case& in) {
  in.check(rules::merge(in.a().layout(), in.list("parts"), in.one("whole")));
  return detail::merge(in.a(), in.list("parts"), in.one("whole"));
}

Value concatenate(const Case& in) {
  in.check(rules::concatenate(in.a().layout(), in.b().layout(), in.one("dim")));
  return detail::concatenate(in.a(), in.b(), in.one("dim"));
}

// These need no check of their own, since auto mode cures none of their faults.

Value transpose(const Case& in) { return detail::transpose(in.a(), in.list("out")); }

Value split(const Case& in) {
  return detail::split(in.a(), in.one("whole"), in.list("parts"), in.extents(in.list("parts")));
}

Value reshard(const Case& in) {
  if (!in.to()) in.lacks("to");
  return detail::reshard(in.a(), in.to().value_or(Layout()));
}

struct Operation {
  std::string_view name;
  std::size_t operands;
  Value (*run)(const Case&);
  Names takes{};  ///< Besides the operands. `to` stands in for the others.
};

constexpr Operation operations[] = {{"add", 2, binary<BinaryOp::add, rules::add>},
                                    {"sub", 2, binary<BinaryOp::subtract, rules::add>},
                                    {"mul", 2, binary<BinaryOp::multiply, rules::multiply>},
                                    {"div", 2, binary<BinaryOp::divide, rules::divide>},
                                    {"exp", 1, exp},
                                    {"einsum", 2, einsum, {"out", "to"}},
                                    {"sum", 1, sum, {"over", "to"}},
                                    {"max", 1, max, {"over"}},
                                    {"transpose", 1, transpose, {"out"}},
                                    {"split", 1, split, {"whole", "parts"}},
                                    {"merge", 1, merge, {"whole", "parts"}},
                                    {"concatenate", 2, concatenate, {"dim"}},
                                    {"reshard", 1, reshard, {"to"}},
                                    {"layout", 1, [](const Case& in) { return in.a(); }}};

const Operation& operation_of(const LayoutQuestion& question) {
  std::vector<std::string> names;
  for (const Operation& operation : operations) {
    names.emplace_back(operation.name);
    if (operation.name != question.operation) continue;
    if (operation.operands == question.operands.size()) return operation;
    throw InputError(fmt::format("explain: {} takes {} layout{}, not {}. Put each in quotes.", operation.name,
                                 operation.operands, operation.operands == 1 ? "" : "s", question.operands.size()));
  }
  throw InputError(fmt::format("explain: there is no operation '{}', only {}{}", question.operation,
                               fmt::join(names, ", "), did_you_mean(question.operation, names)));
}

}  // namespace explained

Mesh mesh_for(const LayoutQuestion& question) {
  Axes named = question.to.value_or(Layout()).axes();
  for (const Layout& operand : question.operands) {
    if (named.size() + (operand.axes() - named).size() > Axes::capacity)
      throw InputError("explain: a mesh has at most 8 axes");
    named = named | operand.axes();
  }
  Mesh mesh;
  for (const Name& axis : named) mesh = mesh.with_size(axis, 2);
  return mesh;
}

}  // namespace

void LayoutQuestion::require_only_used_arguments() const {
  const explained::Operation& named = explained::operation_of(*this);
  if (to && !named.takes.contains("to")) throw InputError(fmt::format("explain: {} takes no --to", operation));
  for (const auto& [key, names] : lists) {
    if (named.takes.contains(key.c_str()) && !to) continue;
    throw InputError(fmt::format("explain: {} takes no --{}{}", operation, key, to ? " beside --to" : ""));
  }
}

LayoutAnswer explain(const LayoutQuestion& question, const std::optional<Mesh>& mesh) {
  using detail::Value;
  Rank rank = Rank::dry_run(mesh ? *mesh : mesh_for(question));
  const explained::Operation& operation = explained::operation_of(question);
  const explained::Case in(question, rank);
  const Value result = operation.run(in);
  LayoutAnswer found{.out = result.layout(), .forward = rank.communicator().traffic()};

  rank.communicator().reset_traffic();
  const Value seed = detail::full(result.form().in(result.layout().gradient()), DType::float32, 1);
  const detail::GradientMap gradients = detail::backward(result, &seed);
  for (const Value& operand : in.operands) found.gradients.push_back(detail::gradient_of(gradients, operand).layout());
  found.backward = rank.communicator().traffic();
  return found;
}

}  // namespace tessera
