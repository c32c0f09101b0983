#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.hpp"
#include "cli/explain_operations.hpp"
#include "cli/options.hpp"
#include "cli/record.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/tensor/layout_error.hpp"

namespace tessera::cli {
namespace {

using detail::Json;

constexpr std::int64_t largest_extent = std::int64_t{1} << 31;

/// Names with spaces or commas between them. A repeated one is left for the rule to judge.
Names parse_names(std::string text) {
  std::ranges::replace(text, ',', ' ');
  detail::Scanner in(text);
  Names names;
  while (!in.done() && names.size() < Names::capacity) names.push_back(in.name());
  if (in.done() && in.mistake().empty()) return names;
  throw LayoutError(Fault::invalid_layout, fmt::format("'{}' is not a list of at most 8 dimension names", text));
}

std::int64_t checked_extent(std::optional<std::int64_t> extent, std::string_view given) {
  if (extent && *extent >= 0 && *extent <= largest_extent) return *extent;
  throw InputError(fmt::format("explain: {} does not give a dimension an extent from 0 to {}", given, largest_extent));
}

Question typed_question(const ExplainOptions& options) {
  Question question{.operation = options.operation};
  for (const std::string& text : options.operands) question.operands.push_back(parse_layout(text));
  if (options.to) question.to = parse_layout(*options.to);
  for (const auto& [key, text] : {std::pair{"out", options.out},
                                  {"over", options.over},
                                  {"whole", options.whole},
                                  {"parts", options.parts},
                                  {"dim", options.dim}}) {
    if (text) question.lists[key] = parse_names(*text);
  }
  require_only_used_arguments(question);
  for (const std::string& size : options.sizes) {
    const std::size_t equals = std::min(size.find('='), size.size() - 1);
    question.sizes[size.substr(0, equals)] =
        checked_extent(detail::parse_number<std::int64_t>(size.substr(equals + 1)), "--size " + size);
  }
  return question;
}

const std::string& text_in(const Json* value, std::string_view key) {
  if (value == nullptr || value->kind != Json::Kind::string) throw InputError(fmt::format("'{}' must be text", key));
  return value->text;
}

Question question_in(const Json& row) {
  Question question{.operation = text_in(row.find("op"), "op")};
  const Json* operands = row.find("in");
  if (operands == nullptr || operands->kind != Json::Kind::array) throw InputError("'in' must be a list of layouts");
  for (const Json& operand : operands->items) question.operands.push_back(parse_layout(text_in(&operand, "in")));
  const Json* arguments = row.find("args");
  if (arguments == nullptr) return question;
  for (const Json& argument : arguments->items) {
    if (argument.kind == Json::Kind::null) continue;
    if (argument.key == "out_sharding") {
      question.to = parse_layout(text_in(&argument, argument.key));
    } else if (argument.key == "sizes") {
      for (const Json& size : argument.items)
        question.sizes[size.key] = checked_extent(size.as_integer(), size.excerpt());
    } else {
      std::string names = argument.kind == Json::Kind::array ? "" : text_in(&argument, argument.key);
      for (const Json& name : argument.items) names += text_in(&name, argument.key) + ' ';
      question.lists[argument.key] = parse_names(names);
    }
  }
  return question;
}

Mesh mesh_for(const Question& question, const std::string& chosen) {
  if (!chosen.empty()) return Mesh::parse(chosen);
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

std::vector<std::string> listed(const std::vector<Traffic>& traffic, bool with_axes) {
  std::vector<std::string> items;
  for (const Traffic& entry : traffic) {
    const std::string item =
        fmt::format("{}{}", to_string(entry.kind), with_axes ? " over " + to_string(entry.axes) : "");
    items.insert(items.end(), entry.calls, item);
  }
  return items;
}

std::string in_words(const Question& question, const Answer& found) {
  const auto traffic = [](const std::vector<Traffic>& all) {
    return all.empty() ? "no communication" : fmt::format("{}", fmt::join(listed(all, true), "; "));
  };
  std::string text = fmt::format("result:    [{}]\n", to_string(found.out));
  for (std::size_t i = 0; i < found.gradients.size(); ++i) {
    text += fmt::format("gradient:  [{}] for [{}]\n", to_string(found.gradients[i]), to_string(question.operands[i]));
  }
  return text + fmt::format("forward:   {}\nbackward:  {}\n", traffic(found.forward), traffic(found.backward));
}

/// A refusal is an answer too.
template <class Ask>
std::string reply(const Ask& ask, const ExplainOptions& options) {
  Record record;
  try {
    const Question question = ask();
    const Answer found = answer(question, mesh_for(question, options.mesh));
    if (!options.json) return in_words(question, found);
    std::vector<std::string> gradients;
    gradients.reserve(found.gradients.size());
    for (const Layout& layout : found.gradients) gradients.push_back(to_string(layout));
    record.text("out", to_string(found.out)).list("cotangents", gradients);
    record.list("collectives", listed(found.forward, false))
        .list("backward_collectives", listed(found.backward, false));
  } catch (const LayoutError& error) {
    if (!options.json) return printable(fmt::format("refused:   {}\n", error.what()));
    record.text("error", to_string(error.fault())).text("message", error.what());
  }
  return record.line();
}

void answer_file(const ExplainOptions& options) {
  const detail::SharedBytes file = detail::InputFile(options.rows).map();
  std::string_view rest = file.bytes;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::string origin = fmt::format("{}, line {}", options.rows, number);
    const Json row = Json::parse(line, origin);
    try {
      print(reply([&row] { return question_in(row); }, options) + (options.json ? "" : "\n"));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", origin, error.what()));
    }
  }
}

}  // namespace

void run_explain(const ExplainOptions& options) {
  Mesh::parse(options.mesh);
  if (!options.rows.empty()) return answer_file(options);
  if (options.operation.empty()) {
    throw InputError(
        "explain needs --rows, or a question such as: explain einsum 'batch@data embed' 'embed mlp@tensor' --out "
        "'batch mlp'");
  }
  print(reply([&options] { return typed_question(options); }, options));
}

}  // namespace tessera::cli
