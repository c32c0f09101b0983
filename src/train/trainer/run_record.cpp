// The names and types of the values here are part of the checkpoint format. A name that is added later needs a meaning
// for checkpoints that lack it.
#include "train/trainer/run_record.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "formats/config_json.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/adapter_base.hpp"
#include "train/trainer/preference_learning.hpp"
#include "train/trainer/stored_settings.hpp"

namespace tessera::detail {
namespace {

using Texts = std::vector<std::string>;
using TextsByName = std::map<std::string, std::string>;

constexpr std::string_view identity_prefix = "identity/";

std::string fingerprint_of(const TrainingData& data) { return fmt::format("{:016x}", data.fingerprint); }

/// It names the parts that the user replaced, so that the program does not continue such a run with its own.
TextsByName identity_of(const TrainerOptions& options) {
  TextsByName identity = options.identity;
  if (options.source.own_model) identity.emplace("the model", "custom");
  if (options.objective) identity.emplace("the objective", "custom");
  if (options.optimizer) identity.emplace("the optimizer", "custom");
  if (options.learning_rate) identity.emplace("the schedule", "custom");
  return identity;
}

void describe_change(const std::string& key, TextsByName& before, TextsByName& now, Texts& changes) {
  const std::string& was = before.try_emplace(key, "not set").first->second;
  const std::string& is = now.try_emplace(key, "not set").first->second;
  if (was != is) changes.push_back(fmt::format("{} was {} and is {}", key, was, is));
}

void describe_identity(const CheckpointValues& values, const TrainerOptions& options, Texts& changes) {
  TextsByName before, now = identity_of(options);
  for (const auto& [name, value] : values.all()) {
    if (name.starts_with(identity_prefix)) before[name.substr(identity_prefix.size())] = values.get<std::string>(name);
  }
  TextsByName either = before;
  either.insert(now.begin(), now.end());
  for (const auto& [key, value] : either) describe_change(key, before, now, changes);
}

void flatten(const Json& object, const std::string& prefix, TextsByName& values) {
  for (const Json& member : object.items) {
    if (member.kind == Json::Kind::object) {
      flatten(member, prefix + member.key + ".", values);
    } else {
      values[prefix + member.key] = member.excerpt();
    }
  }
}

Texts config_changes(const ModelConfig& before, const SourceState& source) {
  const ModelConfig& now = source.config;
  // Comparing what the configs mean lets spellings, defaults and unknown keys differ.
  if (source.options.own_model || source.options.registry.same_model(before, now)) return {};

  TextsByName old_values, new_values;
  flatten(parse_config_json(before.json(), before.origin()), "", old_values);
  flatten(parse_config_json(now.json(), now.origin()), "", new_values);
  const Texts known = source.options.registry.keys(now);
  Texts changes;
  for (const std::string& key : std::set(known.begin(), known.end())) {
    if (!key.ends_with("dtype")) describe_change(key, old_values, new_values, changes);
  }
  if (changes.empty()) changes.emplace_back("config.json differs");
  return changes;
}

void describe_freezing(const Texts& paths, std::string_view change, Texts& changes) {
  if (paths.empty()) return;
  const std::string others = paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "";
  changes.push_back(fmt::format("--freeze {} {}{}", change, paths[0], others));
}

/// Whether a checkpoint says something by having or lacking a value of this name.
bool is_optional_run_value(const std::string& name) {
  return name.starts_with("--") || name.starts_with("frozen/") || name.starts_with(identity_prefix) ||
         name == held_out_value || name == run_values::no_finite_loss;
}

}  // namespace

CheckpointValues record_run(const RunInputs& inputs, const RunSettings& settings, const Progress& progress,
                            const ParameterList& model) {
  CheckpointValues values;
  values.set("rows", progress.rows)
      .set("loss", progress.loss)
      .set(run_values::skipped_in_a_row, progress.skipped_in_a_row);
  values.set("timed_steps", fmt::format("[{}]", fmt::join(progress.timed_steps, ",")));
  record_settings(settings, inputs.training.length, values);
  values.set("data_fingerprint", fingerprint_of(inputs.training));
  for (const auto& [name, text] : identity_of(inputs.options)) values.set(std::string(identity_prefix) + name, text);
  for (const NamedParameter& entry : model) {
    if (!entry.parameter.trainable()) values.set("frozen/" + entry.path, 1);
  }
  return values;
}

void add_own_contents(const CheckpointContents& own, CheckpointContents& contents) {
  for (const ParameterGroup& group : own.groups) {
    if (group.name == model_group || group.name == optimizer_group || group.name == reference_group)
      throw InputError(fmt::format("on_save: the group '{}' is one of the run's. Choose another name", group.name));
    contents.groups.push_back(group);
  }
  for (const auto& [name, value] : own.values.all()) {
    if (contents.values.contains(name) || is_optional_run_value(name))
      throw InputError(fmt::format("on_save: the value '{}' is one of the run's. Choose another name", name));
    contents.values.set(name, value);
  }
  // A hook cannot tell when a background save ends, so its files are copied at the start.
  contents.add_files = [of_user = own.add_files, copied = own.copied_files,
                        of_run = contents.add_files](const std::filesystem::path& folder) {
    for (const auto& [name, file] : copied) {
      if (name.find('/') != std::string::npos) throw InputError("on_save: a copied file cannot have the name " + name);
      copy_file_whole(file, folder / name);
    }
    if (of_user) of_user(folder);
    of_run(folder);
  };
}

Progress progress_in(const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  Progress progress{checkpoint.step(), values.get<std::int64_t>("rows"), values.get<double>("loss"),
                    values.get<std::int64_t>(run_values::skipped_in_a_row)};
  if (!values.contains("timed_steps")) return progress;
  const Json timed = Json::parse(values.get<std::string>("timed_steps"), checkpoint.path());
  for (const Json& step : timed.items) progress.timed_steps.push_back(step.as_integer().value_or(0));
  return progress;
}

Texts model_changes(const Checkpoint& checkpoint, const RunInputs& inputs, const ParameterList& model, bool predicts) {
  Texts changes = config_changes(ModelConfig::read(checkpoint.path()), SourceState::of(inputs.source));
  describe_identity(checkpoint.values(), inputs.options, changes);
  const std::optional<AdapterRecord> adapter = AdapterRecord::read(checkpoint.path());
  if (adapter && adapter->fingerprint != base_fingerprint(SourceState::of(inputs.source)))
    changes.push_back(fmt::format("the adapter's base had other weights, those of {}", adapter->base));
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

void require_same_text(const Checkpoint& checkpoint, const ModelSource& source) {
  const ModelSettings& settings = source.settings();
  for (const auto& [setting, file] : {std::pair{&settings.tokenizer, model_files::tokenizer},
                                      {&settings.chat_template, model_files::chat_template}}) {
    const std::string_view option = setting->info().name;
    if (!checkpoint.values().contains(option) || !entry_exists(checkpoint.path() / file) || setting->given() ||
        SourceState::of(source).text->model_shares(checkpoint.path(), file))
      continue;
    throw InputError(
        fmt::format("cannot resume from {} without {}, which the run had. The checkpoint has a copy as {}.",
                    checkpoint.path().string(), option, file));
  }
}

Texts data_changes(const Checkpoint& checkpoint, const RunInputs& inputs) {
  const RunSettings& settings = inputs.settings;
  const CheckpointValues& values = checkpoint.values();
  const TextsByName usual = data_order_of({}, inputs.training.length);
  Texts changes;
  bool explained = false;
  for (const auto& [name, is] : data_order_of(settings, inputs.training.length)) {
    const std::string& was = values.contains(name) ? values.get<std::string>(name) : usual.at(name);
    if (was == is) continue;
    changes.push_back(fmt::format("{} was {} and is {}", name, was, is));
    explained |= name == "--seq" || name == "--document-end" || (name == "--seed" && settings.is_synthetic());
  }
  const double held_out = values.contains(held_out_value) ? values.get<double>(held_out_value) : 0;
  if (const double now = settings.held_out.value_or(0); now != held_out) {
    changes.push_back(fmt::format("the share that --validation holds out was {} and is {}", held_out, now));
    explained = true;
  }
  // The fingerprint also covers how ids become rows.
  if (explained || values.get<std::string>("data_fingerprint") == fingerprint_of(inputs.training)) return changes;
  if (inputs.options.data) {
    changes.emplace_back("the loader has another fingerprint or number of rows");
    return changes;
  }
  changes.push_back(fmt::format("the contents of --data {} differ, or their weights, columns, packing or tokenizing",
                                settings.data.text()));
  if (inputs.tokens && inputs.tokens->counts().too_long.count > 0 && !values.contains(inputs_value))
    changes.emplace_back("examples that are too long are left out, and tessera 0.1.0 cut them into pieces");
  return changes;
}

}  // namespace tessera::detail
