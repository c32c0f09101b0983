#include "tessera/generate/generate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "text/tokenizer/preformatted.hpp"

namespace tessera::cli {
namespace {

std::vector<std::int32_t> ids_of_prompt(const Job& job, const GenerateOptions& options,
                                        const std::optional<ChatFormat>& chat) {
  if (!options.prompt) return options.prompt_ids;
  const ChatOptions& how = job.options().text.chat;
  if (!chat && options.system) throw InputError("--system needs a chat template; see --chat-template");
  if (!chat) {
    const Tokenizer tokenizer = job.text().tokenizer();
    const bool special_tokens = how.special_tokens || detail::is_preformatted(tokenizer.parts(), *options.prompt);
    std::vector<std::int32_t> ids = tokenizer.encode(*options.prompt, {.special_tokens = special_tokens});
    detail::drop_repeated_prefix(tokenizer.parts(), ids);
    return ids;
  }
  std::vector<Message> messages{{"user", *options.prompt}};
  if (options.system) messages.insert(messages.begin(), {"system", *options.system});
  return chat->prompt(messages, how);
}

void require_valid_prompt(const Job& job, const std::vector<std::int32_t>& ids) {
  if (ids.empty()) throw InputError("generate needs at least one token, from --prompt or --prompt-ids");
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (job.media() && i > 0) job.media()->require_text(ids[i - 1], ids[i], static_cast<std::int64_t>(i), "the prompt");
    if (ids[i] >= 0 && ids[i] < job.vocabulary()) continue;
    throw InputError(fmt::format("the prompt's id {} at position {} is outside the vocabulary of {} in {}", ids[i], i,
                                 job.vocabulary(), job.config().origin()));
  }
}

/// What the options leave open follows the model's own advice, if that is to sample.
tessera::GenerateOptions settings_for(const Job& job, const GenerateOptions& options,
                                      const std::optional<ChatFormat>& chat, std::int64_t prompt_size) {
  detail::Json advice = job.generation_settings();
  if (advice["do_sample"].text != "true") advice = {};
  const std::int64_t longest_reply = std::clamp<std::int64_t>(job.max_positions() - prompt_size, 64, 4096);
  tessera::GenerateOptions settings{
      .max_tokens = options.max_tokens.value_or(chat ? longest_reply : 64),
      .temperature = options.temperature.value_or(advice["temperature"].as_number().value_or(0.8)),
      .top_k = options.top_k.value_or(std::max<std::int64_t>(advice["top_k"].as_integer().value_or(0), 0)),
      .top_p = options.top_p.value_or(advice["top_p"].as_number().value_or(1)),
      .seed = job.options().seed,
      .context = options.context};
  if (options.ignore_eos) return settings;
  settings.stop_ids = job.stop_ids();
  // Training ends texts and replies with these, whatever the config says.
  for (const auto id :
       {options.prompt ? job.text().tokenizer().end_id() : std::nullopt, chat ? chat->end_id() : std::nullopt}) {
    if (id) settings.stop_ids.push_back(*id);
  }
  return settings;
}

}  // namespace

void run_generate(const CommonOptions& common, const GenerateOptions& options) {
  const Job job(common);
  const std::optional<ChatFormat> chat = options.prompt ? job.text().chat_format() : std::nullopt;
  const std::vector<std::int32_t> prompt = ids_of_prompt(job, options, chat);
  require_valid_prompt(job, prompt);
  const tessera::GenerateOptions chosen = settings_for(job, options, chat, std::ssize(prompt));
  const Tokenizer tokenizer = options.prompt ? job.text().tokenizer() : Tokenizer::bytes();
  job.launch([&](Rank& rank) {
    const auto model = job.load(rank);

    tessera::GenerateOptions settings = chosen;
    const std::int64_t longest =
        std::min(std::ssize(prompt) + settings.max_tokens - 1, options.context.value_or(INT64_MAX));
    if (rank.is_first() && longest > job.max_positions()) {
      note(fmt::format("the text may outgrow the model's {} positions; --context limits what it sees",
                       job.max_positions()));
    }
    const bool streams = !common.json && rank.is_first();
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

    Record record;
    record.list("ids", ids).number("tokens_per_s", static_cast<double>(ids.size()) / seconds);
    if (first_token_s) record.number("first_token_s", *first_token_s);
    if (first_token_s && ids.size() > 1)
      record.number("decode_tokens_per_s", static_cast<double>(ids.size() - 1) / (seconds - *first_token_s));
    if (options.prompt) record.text("text", text);
    job.report(rank, record, "\n");
  });
}

}  // namespace tessera::cli
