#include "tessera/train/generate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/console.hpp"
#include "cli/job.hpp"

namespace tessera::cli {
namespace {

std::vector<std::int32_t> prompt_of(const Job& job, const GenerateOptions& options) {
  std::vector<std::int32_t> ids = options.prompt_ids;
  if (options.prompt) {
    job.require_bytes("--prompt", "--prompt-ids");
    for (const char c : *options.prompt) ids.push_back(static_cast<unsigned char>(c));
  }
  if (ids.empty()) throw InputError("generate needs at least one token, from --prompt or --prompt-ids");
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (job.media() && i > 0) job.media()->require_text(ids[i - 1], ids[i], static_cast<std::int64_t>(i), "the prompt");
    if (ids[i] >= 0 && ids[i] < job.vocabulary()) continue;
    throw InputError(fmt::format("the prompt's id {} at position {} is outside the vocabulary of {} in {}", ids[i], i,
                                 job.vocabulary(), job.config().origin()));
  }
  return ids;
}

/// A token of a model that reads bytes. A larger vocabulary has ids that stand for none.
std::string text_of(std::int32_t id) {
  return id < 256 ? std::string(1, static_cast<char>(id)) : fmt::format("<{}>", id);
}

}  // namespace

void run_generate(const CommonOptions& common, const GenerateOptions& options) {
  const Job job(common);
  const std::vector<std::int32_t> prompt = prompt_of(job, options);
  job.launch([&](Rank& rank) {
    const auto model = job.load(rank);

    tessera::GenerateOptions settings{.max_tokens = options.max_tokens,
                                      .temperature = options.temperature,
                                      .top_k = options.top_k,
                                      .top_p = options.top_p,
                                      .seed = common.seed,
                                      .context = options.context};
    const std::int64_t longest =
        std::min(std::ssize(prompt) + options.max_tokens - 1, options.context.value_or(INT64_MAX));
    if (rank.is_first() && longest > job.max_positions()) {
      note(fmt::format("the text may outgrow the model's {} positions; --context limits what it sees",
                       job.max_positions()));
    }
    if (!options.ignore_eos) settings.stop_ids = job.stop_ids();
    const bool streams = !common.json && rank.is_first();
    if (streams && options.prompt) print(printable(*options.prompt));
    const Clock::time_point start = Clock::now();
    std::optional<double> first_token_s;
    settings.on_token = [&](std::int32_t id) {
      if (streams) print(options.prompt ? printable(text_of(id)) : fmt::format("{}{}", first_token_s ? "," : "", id));
      if (!first_token_s) first_token_s = seconds_since(start);
    };
    const std::vector<std::int32_t> ids = generate(*model, prompt, settings);
    const double seconds = seconds_since(start);

    Record record;
    record.list("ids", ids).number("tokens_per_s", static_cast<double>(ids.size()) / seconds);
    if (first_token_s) record.number("first_token_s", *first_token_s);
    if (first_token_s && ids.size() > 1)
      record.number("decode_tokens_per_s", static_cast<double>(ids.size() - 1) / (seconds - *first_token_s));
    if (options.prompt) {
      std::string text;
      for (const std::int32_t id : ids) text += text_of(id);
      record.text("text", text);
    }
    job.report(rank, record, "\n");
  });
}

}  // namespace tessera::cli
