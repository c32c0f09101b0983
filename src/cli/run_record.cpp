// The names and types of the values here are part of the checkpoint format. A name that is added later needs a meaning
// for checkpoints that lack it.
#include "cli/run_record.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "cli/job.hpp"
#include "cli/run_inputs.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/train/defaults.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

using detail::Json;
using Texts = std::vector<std::string>;

/// The options that a resumed run takes over unless they are given. They are stored under their own names.
template <class Visit>
void visit_settings(RunOptions& options, Visit visit) {
  TrainOptions& train = options.train;
  visit("--steps", train.steps);
  visit("--batch", train.data.batch);
  visit("--lr", train.rate);
  visit("--schedule", train.schedule);
  visit("--warmup", train.warmup);
  visit("--final-lr", train.final_rate);
  visit("--beta1", train.beta1);
  visit("--beta2", train.beta2);
  visit("--weight-decay", train.weight_decay);
  visit("--clip", train.clip);
  visit("--aux-loss", train.aux_loss);
  visit("--router-bias-rate", train.router_bias_rate);
  visit("--mtp-weight", train.mtp_weight);
  visit("--dtype", options.common.dtype);
  visit("--quantization", options.common.quantization);
  visit("--dispatch", options.common.dispatch);
  visit("--save-every", train.save_every);
  visit("--save-minutes", train.save_minutes);
  visit("--keep", train.keep);
  visit("--weights", train.output.weights);
  visit("--max-file-size", train.output.max_file_bytes);
}

template <class T>
std::optional<T> as_optional(const T& value) {
  return value;
}
template <class T>
std::optional<T> as_optional(const std::optional<T>& value) {
  return value;
}

/// What decides which rows there are and in what order, apart from the ids.
std::map<std::string, std::string> data_options(const RunOptions& options, const TokenData& data) {
  const std::optional<std::int32_t> document_end = options.train.data.document_end;
  return {{detail::run_values::row_length, std::to_string(data.length())},
          {"--document-end", document_end ? std::to_string(*document_end) : "not given"},
          {"--seed", std::to_string(options.common.seed)},
          {"--no-shuffle", options.train.no_shuffle ? "given" : "not given"}};
}

/// The options that give a run a file which its model lacks, and that file.
constexpr std::pair<const char*, const char*> text_files[] = {{"--tokenizer", detail::model_files::tokenizer},
                                                              {"--chat-template", detail::model_files::chat_template}};

std::string fingerprint_of(const TokenData& data) { return fmt::format("{:016x}", data.fingerprint()); }

void flatten(const Json& object, const std::string& prefix, std::map<std::string, std::string>& values) {
  for (const Json& member : object.items) {
    if (member.kind == Json::Kind::object) {
      flatten(member, prefix + member.key + ".", values);
    } else {
      values[prefix + member.key] = member.excerpt();
    }
  }
}

Texts config_changes(const ModelConfig& before, const ModelConfig& now) {
  // Comparing what the configs mean lets spellings, defaults and unknown keys differ.
  if (ModelRegistry().same_model(before, now)) return {};

  std::map<std::string, std::string> old_values, new_values;
  flatten(Json::parse(before.json(), before.origin()), "", old_values);
  flatten(Json::parse(now.json(), now.origin()), "", new_values);
  const Texts known = ModelRegistry().keys(now);
  Texts changes;
  for (const std::string& key : std::set(known.begin(), known.end())) {
    const std::string& was = old_values.try_emplace(key, "not set").first->second;
    const std::string& is = new_values.try_emplace(key, "not set").first->second;
    if (was != is && !key.ends_with("dtype")) changes.push_back(fmt::format("{} was {} and is {}", key, was, is));
  }
  if (changes.empty()) changes.emplace_back("config.json differs");
  return changes;
}

void describe_freezing(const Texts& paths, std::string_view change, Texts& changes) {
  if (paths.empty()) return;
  const std::string others = paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "";
  changes.push_back(fmt::format("--freeze {} {}{}", change, paths[0], others));
}

}  // namespace

void choose_balancing(TrainOptions& options, const Job& job) {
  const Balancing usual = default_balancing(job.config(), job.start());
  // By their shortest spelling, so that 0.01 is printed and stored as that.
  const auto widened = [](float value) { return std::stod(fmt::format("{}", value)); };
  if (!job.options().given.contains("--aux-loss")) options.aux_loss = widened(usual.weight);
  if (!job.options().given.contains("--router-bias-rate")) options.router_bias_rate = widened(usual.bias_rate);
}

void choose_defaults(TrainOptions& options, const Job& job, const TokenData& data) {
  const std::set<std::string>& given = job.options().given;
  choose_balancing(options, job);
  if (!given.contains("--lr")) options.rate = default_learning_rate(job.start());
  if (!given.contains("--batch") && !given.contains("--steps"))
    options.data.batch =
        std::max(default_batch(job.start(), data.rows()), std::min(options.accumulate, options.data.batch));
  if (options.epochs) {
    options.steps = steps_for(*options.epochs, data, options.data.batch, {});
  } else if (!given.contains("--steps")) {
    options.steps = default_steps(job.start(), data.rows(), options.data.batch);
  }
}

std::int64_t steps_for(double epochs, const TokenData& data, std::int64_t batch, const Progress& progress) {
  const std::int64_t rows = std::llround(std::clamp(epochs * static_cast<double>(data.rows()), 1.0, 1e15));
  return progress.step + (std::max<std::int64_t>(rows - progress.rows, 0) + batch - 1) / batch;
}

Schedule schedule_of(const TrainOptions& options) {
  const bool constant = options.schedule == "constant";
  if (constant && options.final_rate) throw InputError("--final-lr belongs to --schedule cosine");
  Schedule schedule = constant ? Schedule::constant(options.rate) : Schedule::cosine(options.rate, options.steps);
  schedule.warmup_steps = options.warmup.value_or(schedule.warmup_steps);
  schedule.final_rate = options.final_rate.value_or(schedule.final_rate);
  return schedule;
}

CheckpointValues record_run(RunOptions options, const Progress& progress, const TokenData& data,
                            const ParameterList& model) {
  CheckpointValues values;
  values.set("rows", progress.rows)
      .set("loss", progress.loss)
      .set(detail::run_values::skipped_in_a_row, progress.skipped_in_a_row);
  values.set("timed_steps", fmt::format("[{}]", fmt::join(progress.timed_steps, ",")));
  record_inputs(options, values);
  options.train.save_minutes = options.train.minutes_between_saves(options.common.given.contains("--save-every"));
  // The default warm-up follows --steps, and a run that is made longer must not warm up again.
  options.train.warmup = schedule_of(options.train).warmup_steps;
  visit_settings(options, [&](const char* name, const auto& setting) {
    if (const auto value = as_optional(setting)) values.set(name, *value);
  });
  for (const auto& [name, text] : data_options(options, data)) values.set(name, text);
  for (const auto& [option, file] : text_files) {
    if (options.common.given.contains(option)) values.set(option, 1);
  }
  values.set("data_fingerprint", fingerprint_of(data));
  for (const NamedParameter& entry : model) {
    if (!entry.parameter.trainable()) values.set("frozen/" + entry.path, 1);
  }
  return values;
}

Progress progress_in(const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  Progress progress{checkpoint.step(), values.get<std::int64_t>("rows"), values.get<double>("loss"),
                    values.get<std::int64_t>(detail::run_values::skipped_in_a_row)};
  if (!values.contains("timed_steps")) return progress;
  const Json timed = Json::parse(values.get<std::string>("timed_steps"), checkpoint.path());
  for (const Json& step : timed.items) progress.timed_steps.push_back(step.as_integer().value_or(0));
  return progress;
}

Texts continue_settings(RunOptions& options, const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  const std::set<std::string>& given = options.common.given;
  const bool new_schedule =
      given.contains("--schedule") && options.train.schedule != values.get<std::string>("--schedule");
  const std::optional<std::int64_t> default_warmup = schedule_of(options.train).warmup_steps;

  Texts kept, notes;
  RunOptions stored;
  visit_settings(stored, [&]<class Setting>(const char* name, Setting& setting) {
    using T = typename decltype(as_optional(setting))::value_type;
    if (values.contains(name)) setting = values.get<T>(name);
  });
  visit_settings(options, [&]<class Setting>(const std::string& name, Setting& setting) {
    const auto now = as_optional(setting);
    if (!values.contains(name)) {
      if (now && given.contains(name)) notes.push_back(fmt::format("{} is now {}", name, *now));
      return;
    }
    const auto& was = values.get<typename decltype(now)::value_type>(name);
    if (now == was) return;
    if (now && given.contains(name)) {
      notes.push_back(fmt::format("{} changes from {} to {}", name, was, *now));
    } else if (name == "--save-minutes") {
      setting = was;
    } else if (!new_schedule || (name != "--warmup" && name != "--final-lr")) {
      setting = was;
      if (name != "--warmup" || options.train.warmup != default_warmup) kept.push_back(fmt::format("{} {}", name, was));
    }
  });
  if (!kept.empty()) notes.insert(notes.begin(), fmt::format("keeping the run's {}", fmt::join(kept, " ")));

  const std::int64_t next = checkpoint.step() + 1;
  const double planned = schedule_of(stored.train).rate(next);
  const double rate = schedule_of(options.train).rate(next);
  if (rate != planned && next <= options.train.steps) {
    notes.push_back(fmt::format("so step {} has the rate {:.4g} instead of {:.4g}", next, rate, planned));
  }
  return notes;
}

Texts model_changes(const Checkpoint& checkpoint, const ModelConfig& config, const ParameterList& model,
                    bool predicts) {
  Texts changes = config_changes(ModelConfig::read(checkpoint.path()), config);
  Texts frozen, thawed;
  for (const NamedParameter& entry : model) {
    const bool was_frozen = checkpoint.values().contains("frozen/" + entry.path);
    if (!checkpoint.contains(model_group, entry.path)) continue;
    if (was_frozen == entry.parameter.trainable()) (was_frozen ? thawed : frozen).push_back(entry.path);
  }
  if (predicts !=
      (checkpoint.values().contains("--mtp-weight") && checkpoint.values().get<double>("--mtp-weight") > 0)) {
    changes.push_back(fmt::format("--mtp-weight {} the prediction modules", predicts ? "adds" : "drops"));
  }
  describe_freezing(frozen, "now covers", changes);
  describe_freezing(thawed, "no longer covers", changes);
  return changes;
}

void require_same_text(const Checkpoint& checkpoint, const Job& job) {
  for (const auto& [option, file] : text_files) {
    if (!checkpoint.values().contains(option) || !detail::entry_exists(checkpoint.path() / file) ||
        job.options().given.contains(option) || job.text().model_shares(checkpoint.path(), file))
      continue;
    throw InputError(
        fmt::format("cannot resume from {} without {}, which the run had. The checkpoint has a copy as {}.",
                    checkpoint.path().string(), option, file));
  }
}

Texts data_changes(const Checkpoint& checkpoint, const RunOptions& options, const TokenData& data) {
  Texts changes;
  bool explained = false;
  for (const auto& [name, is] : data_options(options, data)) {
    const auto& was = checkpoint.values().get<std::string>(name);
    if (was == is) continue;
    changes.push_back(fmt::format("{} was {} and is {}", name, was, is));
    explained |= name == "--seq" || name == "--document-end" || (name == "--seed" && options.train.data.is_synthetic());
  }
  const CheckpointValues& values = checkpoint.values();
  const double held_out = values.contains(held_out_value) ? values.get<double>(held_out_value) : 0;
  if (const double now = options.train.held_out.value_or(0); now != held_out) {
    changes.push_back(fmt::format("the share that --validation holds out was {} and is {}", held_out, now));
    explained = true;
  }
  // The fingerprint also covers how ids become rows.
  if (!explained && checkpoint.values().get<std::string>("data_fingerprint") != fingerprint_of(data)) {
    changes.push_back(fmt::format("the contents of --data {} differ, or their weights, columns, packing or tokenizing",
                                  fmt::join(options.train.data.sources, " ")));
    if (data.counts().too_long.count > 0 && !values.contains(inputs_value))
      changes.emplace_back("examples that are too long are left out, and tessera 0.1.0 cut them into pieces");
  }
  return changes;
}

}  // namespace tessera::cli
