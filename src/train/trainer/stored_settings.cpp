// The names and types of the values here are part of the checkpoint format. A setting that a checkpoint lacks has its
// default.
#include "train/trainer/stored_settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "formats/json.hpp"
#include "formats/output/log_file.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::detail {
namespace {

using Texts = std::vector<std::string>;

Json to_json(const AnySetting& setting) {
  const auto convert = []<class T>(const T& value) -> Json {
    if constexpr (std::is_same_v<T, std::string>) {
      return Json::string(value);
    } else if constexpr (std::is_same_v<T, Texts>) {
      return Json::strings(value);
    } else {
      return {Json::Kind::number, fmt::format("{}", +value)};
    }
  };
  return setting.has_value() ? std::visit(convert, setting.value()) : Json();
}

AnySetting::Value from_json(const AnySetting& setting, const Json& json) {
  if (std::holds_alternative<bool>(setting.value())) return json.as_integer().value_or(0) != 0;
  if (!std::holds_alternative<Texts>(setting.value())) return setting.parse(json.text);
  Texts list(json.items.size());
  std::ranges::transform(json.items, list.begin(), &Json::text);
  return list;
}

/// The types that a checkpoint's values have too. A `kept` setting of another type is stored as JSON.
template <class T>
constexpr bool is_stored_as_it_is =
    std::is_same_v<T, std::int64_t> || std::is_same_v<T, double> || std::is_same_v<T, std::string>;

CheckpointValues::Value stored_form(const AnySetting& setting) {
  const auto convert = [&]<class T>(const T& value) -> CheckpointValues::Value {
    if constexpr (is_stored_as_it_is<T>) {
      return value;
    } else {
      return to_json(setting).dump();
    }
  };
  return std::visit(convert, setting.value());
}

void restore_setting(AnySetting& setting, const Checkpoint& checkpoint) {
  const std::string_view name = setting.info().name;
  const auto read = [&]<class T>(const T& /*present*/) -> AnySetting::Value {
    if constexpr (is_stored_as_it_is<T>) {
      return checkpoint.values().get<T>(name);
    } else {
      return from_json(setting, Json::parse(checkpoint.values().get<std::string>(name), checkpoint.path()));
    }
  };
  if (checkpoint.values().contains(name)) setting.assume(std::visit(read, setting.value()));
}

constexpr const char* flag_on = "given";
constexpr const char* left_out = "not given";

std::string full_path(const std::string& path) { return std::filesystem::absolute(path).lexically_normal(); }

std::string real_folder(const std::string& out) { return std::filesystem::weakly_canonical(full_path(out) + "/."); }

/// A log within the output folder moves with it. A stream belongs to the process that was given it.
std::string lasting_name(const std::string& log, const std::string& out) {
  if (log.empty() || LogFile::is_stream(log)) return "";
  const std::filesystem::path within = std::filesystem::path(full_path(log)).lexically_relative(full_path(out));
  return within.empty() || *within.begin() == ".." ? full_path(log) : within.string();
}

void record_inherited(RunSettings settings, CheckpointValues& values) {
  for (Setting<Texts>* setting : {&settings.data, &settings.validation}) {
    Texts sources = **setting;
    for (std::string& source : sources) {
      if (source != "synthetic" && source != "-" && !source.starts_with("-:"))
        source = std::filesystem::absolute(source);
    }
    *setting = sources;
  }
  for (Setting<std::string>* log : {&settings.metrics, &settings.tensorboard})
    *log = lasting_name(**log, *settings.out);
  Json inputs = Json::object();
  for (const AnySetting* setting : settings.with(OnResume::inherited))
    inputs.add(std::string(setting->info().name), to_json(*setting));
  inputs.add("--out", Json::string(real_folder(*settings.out)));
  values.set(inputs_value, inputs.dump());
}

void inherit_data_order(RunSettings& settings, const CheckpointValues& values) {
  std::vector<AnySetting*> ordering = settings.with(OnResume::data_order);
  // Release 0.1.0 stored only the length that the rows had, and not whether it was chosen.
  if (!values.contains(inputs_value)) ordering.push_back(&settings.seq);
  for (AnySetting* setting : ordering) {
    if (setting->given() || !values.contains(setting->info().name)) continue;
    const auto& text = values.get<std::string>(setting->info().name);
    if (text != left_out) setting->assume(setting->parse(text == flag_on ? "true" : text));
  }
}

}  // namespace

std::map<std::string, std::string> data_order_of(RunSettings settings, std::int64_t row_length) {
  std::map<std::string, std::string> order{{run_values::row_length, std::to_string(row_length)}};
  for (const AnySetting* setting : settings.with(OnResume::data_order)) {
    const bool* flag = std::get_if<bool>(&setting->value());
    order[std::string(setting->info().name)] = flag != nullptr        ? (*flag ? flag_on : left_out)
                                               : setting->has_value() ? setting->text()
                                                                      : left_out;
  }
  return order;
}

void record_settings(RunSettings settings, std::int64_t row_length, CheckpointValues& values) {
  record_inherited(settings, values);
  if (settings.held_out) values.set(held_out_value, *settings.held_out);
  settings.save_minutes.assume(settings.minutes_between_saves());
  // The default warm-up follows --steps, and a run that is made longer must not warm up again.
  settings.warmup.assume(schedule_of(settings).warmup_steps);
  for (const AnySetting* setting : settings.with(OnResume::kept)) {
    if (setting->has_value()) values.set(std::string(setting->info().name), stored_form(*setting));
  }
  for (const auto& [name, text] : data_order_of(settings, row_length)) values.set(name, text);
  for (const AnySetting* setting : settings.with(OnResume::copied)) {
    if (setting->given()) values.set(std::string(setting->info().name), 1);
  }
}

Texts keep_settings(RunSettings& settings, const Checkpoint& checkpoint, bool uses_schedule) {
  RunSettings stored;
  const std::vector<AnySetting*> earlier = stored.with(OnResume::kept), present = settings.with(OnResume::kept);
  for (AnySetting* setting : earlier) restore_setting(*setting, checkpoint);
  const bool new_schedule = settings.schedule.given() && *settings.schedule != *stored.schedule;
  const std::int64_t default_warmup = schedule_of(settings).warmup_steps;

  Texts kept, notes;
  for (std::size_t i = 0; i < present.size(); ++i) {
    AnySetting& now = *present[i];
    const AnySetting& was = *earlier[i];
    const std::string_view name = now.info().name;
    if (!checkpoint.values().contains(name)) {
      if (now.given()) notes.push_back(fmt::format("{} is now {}", name, now.text()));
    } else if (now.has_value() && now.value() == was.value()) {
      continue;
    } else if (now.given()) {
      notes.push_back(fmt::format("{} changes from {} to {}", name, was.text(), now.text()));
    } else if (!new_schedule || (&now != &settings.warmup && &now != &settings.final_lr)) {
      now.assume(was.value());
      const bool is_usual =
          &now == &settings.save_minutes || (&now == &settings.warmup && *settings.warmup == default_warmup);
      if (!is_usual) kept.push_back(fmt::format("{} {}", name, was.text()));
    }
  }
  if (!kept.empty()) notes.insert(notes.begin(), fmt::format("keeping the run's {}", fmt::join(kept, " ")));

  const std::int64_t next = checkpoint.step() + 1;
  const double planned = schedule_of(stored).rate(next), rate = schedule_of(settings).rate(next);
  if (uses_schedule && rate != planned && next <= *settings.steps)
    notes.push_back(fmt::format("so step {} has the rate {:.4g} instead of {:.4g}", next, rate, planned));
  return notes;
}

void inherit_settings(RunSettings& settings, const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  inherit_data_order(settings, values);
  if (!values.contains(inputs_value)) return;
  const Json inputs = Json::parse(values.get<std::string>(inputs_value), checkpoint.path());
  for (AnySetting* setting : settings.with(OnResume::inherited)) {
    const Json& stored = inputs[setting->info().name];
    if (!setting->given() && stored) setting->assume(from_json(*setting, stored));
  }
  // The run's cuts hold as long as there are as many chunks.
  const std::int64_t chunks = std::int64_t{Mesh::parse(*settings.mesh).stages()} * chunks_per_stage(settings);
  if (!settings.pipeline_cuts.given() && std::ranges::count(*settings.pipeline_cuts, ',') + 1 != chunks)
    settings.pipeline_cuts.assume(std::string());
  // A copy of the folder must not cut the original's logs back to its own step.
  const bool is_copy = inputs["--out"].text != real_folder(*settings.out);
  for (Setting<std::string>* log : {&settings.metrics, &settings.tensorboard}) {
    const std::string path = **log;
    if (log->given() || path.empty()) continue;
    if (!path.starts_with('/')) {
      log->assume((std::filesystem::path(*settings.out) / path).string());
    } else if (is_copy) {
      log->assume(std::string());
    }
  }
}

void inherit_held_out(RunSettings& settings, const Checkpoint& checkpoint) {
  if (!settings.validation.given() && checkpoint.values().contains(held_out_value))
    settings.held_out = checkpoint.values().get<double>(held_out_value);
}

}  // namespace tessera::detail
