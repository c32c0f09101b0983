// Questions about layouts, from text.
#include <fmt/format.h>

#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/plan/explain.hpp"

namespace tessera {
namespace {

using detail::Json;

constexpr std::int64_t largest_extent = std::int64_t{1} << 31;

std::int64_t checked_extent(std::optional<std::int64_t> extent, std::string_view given) {
  if (extent && *extent >= 0 && *extent <= largest_extent) return *extent;
  throw InputError(fmt::format("explain: {} does not give a dimension an extent from 0 to {}", given, largest_extent));
}

const std::string& text_in(const Json* value, std::string_view key) {
  if (value == nullptr || value->kind != Json::Kind::string) throw InputError(fmt::format("'{}' must be text", key));
  return value->text;
}

LayoutQuestion question_in(const Json& row) {
  LayoutQuestion question{.operation = text_in(row.find("op"), "op")};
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
      question.set_list(argument.key, names);
    }
  }
  return question;
}

}  // namespace

// A repeated name is left for the rule to judge.
void LayoutQuestion::set_list(const std::string& key, std::string names) {
  std::ranges::replace(names, ',', ' ');
  detail::Scanner in(names);
  Names list;
  while (!in.done() && list.size() < Names::capacity) list.push_back(in.name());
  if (!in.done() || !in.mistake().empty())
    throw LayoutError(Fault::invalid_layout, fmt::format("'{}' is not a list of at most 8 dimension names", names));
  lists[key] = list;
}

void LayoutQuestion::set_size(const std::string& assignment) {
  const std::size_t equals = std::min(assignment.find('='), assignment.size() - 1);
  sizes[assignment.substr(0, equals)] =
      checked_extent(detail::parse_number<std::int64_t>(assignment.substr(equals + 1)), "--size " + assignment);
}

void explain_rows(const std::filesystem::path& file, const std::optional<Mesh>& mesh,
                  const std::function<void(const LayoutQuestion&, const LayoutAnswer&)>& on_answer,
                  const std::function<void(const LayoutError&)>& on_refusal) {
  const detail::SharedBytes text = detail::InputFile(file).map();
  std::string_view rest = text.bytes;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::string origin = fmt::format("{}, line {}", file.string(), number);
    const Json row = Json::parse(line, origin);
    try {
      const LayoutQuestion question = question_in(row);
      on_answer(question, explain(question, mesh));
    } catch (const LayoutError& refusal) {
      on_refusal(refusal);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", origin, error.what()));
    }
  }
}

}  // namespace tessera
