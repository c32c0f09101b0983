#include "tessera/plan/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"

namespace tessera::cli {
namespace {

LayoutQuestion typed_question(const ExplainCommand& options) {
  LayoutQuestion question{.operation = options.operation};
  for (const std::string& text : options.operands) question.operands.push_back(parse_layout(text));
  if (options.to) question.to = parse_layout(*options.to);
  for (const auto& [key, text] : {std::pair{"out", options.out},
                                  {"over", options.over},
                                  {"whole", options.whole},
                                  {"parts", options.parts},
                                  {"dim", options.dim}}) {
    if (text) question.set_list(key, *text);
  }
  question.require_only_used_arguments();
  for (const std::string& size : options.sizes) question.set_size(size);
  return question;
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

std::string in_words(const LayoutQuestion& question, const LayoutAnswer& found) {
  const auto traffic = [](const std::vector<Traffic>& all) {
    return all.empty() ? "no communication" : fmt::format("{}", fmt::join(listed(all, true), "; "));
  };
  std::string text = fmt::format("result:    [{}]\n", to_string(found.out));
  for (std::size_t i = 0; i < found.gradients.size(); ++i) {
    text += fmt::format("gradient:  [{}] for [{}]\n", to_string(found.gradients[i]), to_string(question.operands[i]));
  }
  return text + fmt::format("forward:   {}\nbackward:  {}\n", traffic(found.forward), traffic(found.backward));
}

Json in_json(const LayoutAnswer& found) {
  Json gradients = Json::array();
  for (const Layout& layout : found.gradients) gradients.push_back(to_string(layout));
  return {{"out", to_string(found.out)},
          {"cotangents", gradients},
          {"collectives", listed(found.forward, false)},
          {"backward_collectives", listed(found.backward, false)}};
}

}  // namespace

void run_explain(const ExplainCommand& options) {
  const std::optional<Mesh> mesh = options.mesh.empty() ? std::nullopt : std::optional(Mesh::parse(options.mesh));
  const char* gap = options.rows.empty() ? "" : "\n";
  const auto show_answer = [&](const LayoutQuestion& question, const LayoutAnswer& found) {
    print(options.json ? line_of(in_json(found)) : in_words(question, found) + gap);
  };
  const auto show_refusal = [&](const LayoutError& error) {
    print(options.json ? line_of({{"error", to_string(error.fault())}, {"message", error.what()}})
                       : printable(fmt::format("refused:   {}\n{}", error.what(), gap)));
  };
  if (!options.rows.empty()) return explain_rows(options.rows, mesh, show_answer, show_refusal);
  if (options.operation.empty()) {
    throw InputError(
        "explain needs --rows, or a question such as: explain einsum 'batch@data embed' 'embed mlp@tensor' --out "
        "'batch mlp'");
  }
  try {
    const LayoutQuestion question = typed_question(options);
    show_answer(question, explain(question, mesh));
  } catch (const LayoutError& refusal) {
    show_refusal(refusal);
  }
}

}  // namespace tessera::cli
