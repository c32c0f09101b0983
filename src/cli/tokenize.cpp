#include <fmt/format.h>
#include <fmt/ranges.h>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/train/text_files.hpp"

namespace tessera::cli {

void run_tokenize(const TokenizeCommand& command) {
  if (command.settings.place().index > 0) return;
  Console console;
  const TextFiles files(command.files, command.settings, command.reading, console.reporter());
  if (command.out) {
    const TokenCounts counts = files.write(*command.out);
    if (counts.documents > 1 && command.out->ends_with(".npy"))
      note("a .npy file has no boundaries between documents; train on it with --document-end");
    const Json result{{"tokens", counts.tokens},
                      {"documents", counts.documents},
                      {"scored", counts.scored},
                      {"left_out", counts.without_reply.count}};
    return print(command.json ? line_of(result)
                              : fmt::format("{} tokens in {} documents, {} of them scored\n", counts.tokens,
                                            counts.documents, counts.scored));
  }
  // The ids are printed as they come, since they may be more than memory holds.
  const std::string_view opening = command.json ? R"({"ids":[)" : "";
  std::string_view before = opening;
  const TokenCounts counts = files.tokenize([&](std::span<const std::int32_t> ids) {
    print(fmt::format("{}{}", std::exchange(before, ","), fmt::join(ids, ",")));
  });
  print(fmt::format("{}{}\n", counts.tokens == 0 ? opening : "",
                    command.json ? fmt::format(R"(],"tokens":{}}})", counts.tokens) : ""));
}

}  // namespace tessera::cli
