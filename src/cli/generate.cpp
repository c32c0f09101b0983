#include "tessera/generate/generate.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/train/model_source.hpp"

namespace tessera::cli {
namespace {

using Ids = std::vector<std::int32_t>;

PromptList prompts_of(const ModelSource& source, const GenerateCommand& options) {
  if (options.prompts_file) return source.read_prompts(*options.prompts_file, options.system);
  PromptList prompts;
  const auto add = [&](const EncodedPrompt& prompt) {
    source.check_prompt(prompt.ids);
    prompts.add(prompt);
  };
  for (const std::string& text : options.prompts) add({source.encode_prompt(text, options.system), true});
  if (options.prompts.empty()) add({options.prompt_ids});
  return prompts;
}

/// The prompts of a command, and how each is answered and decoded.
class Questions {
 public:
  Questions(const ModelSource& source, const GenerateCommand& options)
      : options_(options),
        prompts_(prompts_of(source, options)),
        tokenizer_(prompts_.has_text() ? source.tokenizer() : Tokenizer::bytes()),
        chat_(prompts_.has_text() ? source.chat_format() : std::nullopt),
        advice_(source.generate_options()),
        max_positions_(source.max_positions()) {}

  const PromptList& prompts() const { return prompts_; }
  bool is_chat() const { return chat_.has_value(); }
  StreamDecoder decoder() const { return StreamDecoder(tokenizer_, !chat_); }

  /// What the options leave open follows the model's own advice.
  GenerateRequest request(std::int64_t index) const {
    EncodedPrompt prompt = prompts_.at(index);
    GenerateOptions settings = advice_;
    settings.max_tokens = max_tokens(std::ssize(prompt.ids), prompt.is_text);
    settings.temperature = options_.temperature.value_or(settings.temperature);
    settings.top_k = options_.top_k.value_or(settings.top_k);
    settings.top_p = options_.top_p.value_or(settings.top_p);
    settings.seed += index;
    settings.context = options_.context;
    settings.stop_ids = stop_ids(prompt.is_text);
    return {std::move(prompt.ids), std::move(settings)};
  }

  /// Whether an id of a text's answer is part of that text, and not only the mark of its end.
  bool is_shown(std::int32_t id) const { return tokenizer_.is_bytes() || std::ranges::count(stop_ids(true), id) == 0; }

  std::string text_of(const Ids& answer) const {
    StreamDecoder pieces = decoder();
    std::string text;
    for (const std::int32_t id : answer) text += is_shown(id) ? pieces.add(id) : "";
    return text + pieces.finish();
  }

  bool may_outgrow_model() const {
    const std::int64_t longest = prompts_.longest() + max_tokens(prompts_.longest(), prompts_.has_text()) - 1;
    return std::min(longest, options_.context.value_or(INT64_MAX)) > max_positions_;
  }

 private:
  std::int64_t max_tokens(std::int64_t prompt_size, bool is_text) const {
    const std::int64_t longest_reply = std::clamp<std::int64_t>(max_positions_ - prompt_size, 64, 4096);
    return options_.max_tokens.value_or(is_text && chat_ ? longest_reply : 64);
  }

  Ids stop_ids(bool is_text) const {
    if (options_.ignore_eos) return {};
    Ids ids = advice_.stop_ids;
    // Training ends texts and replies with these, whatever the config says.
    for (const auto id : {tokenizer_.end_id(), chat_ ? chat_->end_id() : std::nullopt}) {
      if (id && is_text) ids.push_back(*id);
    }
    return ids;
  }

  const GenerateCommand& options_;
  PromptList prompts_;
  Tokenizer tokenizer_;
  std::optional<ChatFormat> chat_;
  GenerateOptions advice_;
  std::int64_t max_positions_;
};

/// The time until a prompt's first token is its prefill, and all other time is decoding.
class TokenTimer {
 public:
  void add_token(bool is_first_of_prompt) {
    const double now = seconds_since(start_), waited = now - std::exchange(latest_, now);
    if (++tokens_ == 1) first_token_s_ = now;
    if (is_first_of_prompt) return;
    ++decoded_;
    decoding_s_ += waited;
  }

  void add_speeds(Json& result) const {
    result["tokens_per_s"] = static_cast<double>(tokens_) / seconds_since(start_);
    if (tokens_ > 0) result["first_token_s"] = first_token_s_;
    if (decoded_ > 0) result["decode_tokens_per_s"] = static_cast<double>(decoded_) / decoding_s_;
  }

 private:
  Clock::time_point start_ = Clock::now();
  std::int64_t tokens_ = 0, decoded_ = 0;
  double latest_ = 0, first_token_s_ = 0, decoding_s_ = 0;
};

/// Prints the tokens as they come.
void answer_one(const LanguageModel& model, const Questions& questions, const GenerateCommand& options) {
  const bool is_text = !options.prompts.empty(), streams = !options.json && model.rank().is_first();
  if (streams && is_text && !questions.is_chat()) print(printable(options.prompts[0]));
  GenerateRequest request = questions.request(0);
  StreamDecoder decoder = questions.decoder();
  TokenTimer timer;
  bool is_first = true;
  request.options.on_token = [&](std::int32_t id) {
    if (streams && is_text && questions.is_shown(id)) print(printable(decoder.add(id)));
    if (streams && !is_text) print(fmt::format("{}{}", is_first ? "" : ",", id));
    timer.add_token(std::exchange(is_first, false));
  };
  const Ids ids = generate(model, request.prompt, request.options);

  Json result{{"ids", ids}};
  timer.add_speeds(result);
  if (is_text) result["text"] = questions.text_of(ids);
  report(model.rank(), options.json, result, printable(decoder.finish()) + "\n");
}

/// Prints each answer when its turn comes, so that none has to be kept.
void answer_many(const LanguageModel& model, const Questions& questions, const GenerateCommand& options) {
  const PromptList& prompts = questions.prompts();
  TokenTimer timer;
  std::int64_t asked = 0, answered = 0;
  const auto next_request = [&]() -> std::optional<GenerateRequest> {
    if (asked == prompts.size()) return std::nullopt;
    GenerateRequest request = questions.request(asked++);
    request.options.on_token = [&timer, is_first = true](std::int32_t /*id*/) mutable {
      timer.add_token(std::exchange(is_first, false));
    };
    return request;
  };
  const auto show = [&](const Ids& ids) {
    if (!model.rank().is_first()) return;
    const bool is_text = prompts.at(answered++).is_text;
    const std::string text = is_text ? questions.text_of(ids) : fmt::format("{}", fmt::join(ids, ","));
    if (!options.json) return print(fmt::format("[{}] {}\n", answered, printable(text)));
    Json row{{"ids", ids}};
    if (is_text) row["text"] = text;
    const std::string line = line_of(row);
    print((answered == 1 ? R"({"rows":[)" : ",") + line.substr(0, line.size() - 1));
  };
  generate_stream(model, next_request, show, std::min(options.batch, prompts.size()));

  if (!options.json || !model.rank().is_first()) return;
  Json rest;
  timer.add_speeds(rest);
  add_ranks(rest, model.rank());
  print("]," + line_of(rest).substr(1));
}

}  // namespace

void run_generate(const GenerateCommand& options) {
  Console console;
  const ModelSource source(options.settings, {.reporter = console.reporter()});
  const Questions questions(source, options);
  source.launch([&](Rank& rank) {
    const auto model = source.load(rank);
    if (rank.is_first() && questions.may_outgrow_model()) {
      note(fmt::format("the text may outgrow the model's {} positions; --context limits what it sees",
                       source.max_positions()));
    }
    const bool is_single = !options.prompts_file && options.prompts.size() <= 1;
    (is_single ? answer_one : answer_many)(*model, questions, options);
  });
}

}  // namespace tessera::cli
