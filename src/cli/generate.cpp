#include "tessera/generate/generate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/train/model_source.hpp"

namespace tessera::cli {
namespace {

/// What the options leave open follows the model's own advice.
GenerateOptions settings_for(const ModelSource& source, const GenerateCommand& options,
                             const std::optional<ChatFormat>& chat, std::int64_t prompt_size) {
  GenerateOptions settings = source.generate_options();
  const std::int64_t longest_reply = std::clamp<std::int64_t>(source.max_positions() - prompt_size, 64, 4096);
  settings.max_tokens = options.max_tokens.value_or(chat ? longest_reply : 64);
  settings.temperature = options.temperature.value_or(settings.temperature);
  settings.top_k = options.top_k.value_or(settings.top_k);
  settings.top_p = options.top_p.value_or(settings.top_p);
  settings.context = options.context;
  if (options.ignore_eos) {
    settings.stop_ids.clear();
    return settings;
  }
  // Training ends texts and replies with these, whatever the config says.
  for (const auto id :
       {options.prompt ? source.tokenizer().end_id() : std::nullopt, chat ? chat->end_id() : std::nullopt}) {
    if (id) settings.stop_ids.push_back(*id);
  }
  return settings;
}

}  // namespace

void run_generate(const GenerateCommand& options) {
  Console console;
  const ModelSource source(options.settings, {.reporter = console.reporter()});
  const std::optional<ChatFormat> chat = options.prompt ? source.chat_format() : std::nullopt;
  const std::vector<std::int32_t> prompt =
      options.prompt ? source.encode_prompt(*options.prompt, options.system) : options.prompt_ids;
  source.check_prompt(prompt);
  const GenerateOptions chosen = settings_for(source, options, chat, std::ssize(prompt));
  const Tokenizer tokenizer = options.prompt ? source.tokenizer() : Tokenizer::bytes();
  source.launch([&](Rank& rank) {
    const auto model = source.load(rank);

    GenerateOptions settings = chosen;
    const std::int64_t longest =
        std::min(std::ssize(prompt) + settings.max_tokens - 1, options.context.value_or(INT64_MAX));
    if (rank.is_first() && longest > source.max_positions()) {
      note(fmt::format("the text may outgrow the model's {} positions; --context limits what it sees",
                       source.max_positions()));
    }
    const bool streams = !options.json && rank.is_first();
    if (streams && options.prompt && !chat) print(printable(*options.prompt));
    const Clock::time_point start = Clock::now();
    std::optional<double> first_token_s;
    StreamDecoder decoder(tokenizer, !chat);
    std::string text;
    const auto add_text = [&](const std::string& more) {
      text += more;
      if (streams) print(printable(more));
    };
    settings.on_token = [&](std::int32_t id) {
      if (options.prompt && (tokenizer.is_bytes() || std::ranges::count(chosen.stop_ids, id) == 0))
        add_text(decoder.add(id));
      if (streams && !options.prompt) print(fmt::format("{}{}", first_token_s ? "," : "", id));
      if (!first_token_s) first_token_s = seconds_since(start);
    };
    const std::vector<std::int32_t> ids = generate(*model, prompt, settings);
    const double seconds = seconds_since(start);
    add_text(decoder.finish());

    Json result{{"ids", ids}, {"tokens_per_s", static_cast<double>(ids.size()) / seconds}};
    if (first_token_s) result["first_token_s"] = *first_token_s;
    if (first_token_s && ids.size() > 1)
      result["decode_tokens_per_s"] = static_cast<double>(ids.size() - 1) / (seconds - *first_token_s);
    if (options.prompt) result["text"] = text;
    report(rank, options.json, result, "\n");
  });
}

}  // namespace tessera::cli
