// The names here are part of the checkpoint format.
#include "cli/run_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <type_traits>

#include "formats/json.hpp"
#include "formats/output/log_file.hpp"
#include "runtime/parse_number.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

template <class Visit>
void visit_inputs(RunOptions& options, Visit visit) {
  TrainOptions& train = options.train;
  visit("--data", train.data.sources);
  visit("--seq", train.data.length);
  visit("--no-pack", train.data.no_pack);
  visit("--columns", train.data.reading.columns);
  visit("--format", train.data.reading.format);
  visit("--max-left-out", train.data.reading.max_left_out);
  visit("--validation", train.validation);
  visit("--validate-every", train.validate_every);
  visit("--freeze", train.freeze);
  visit("--raw", options.common.text.raw);
  visit("--special-tokens", options.common.text.chat.special_tokens);
  if (!options.common.given.contains("--no-think")) visit("--think", options.common.text.chat.thinking);
  visit("--metrics", train.metrics);
  visit("--tensorboard", train.tensorboard);
  visit("--device", options.common.device);
  visit("--shard-mode", options.common.shard_mode);
  visit("--mesh", options.common.mesh);
  visit("--accumulate", train.accumulate);
  visit("--zero1", train.zero1);
  visit("--remat", train.remat);
  visit("--batch-split", train.batch_split);
}

template <class T>
detail::Json to_json(const T& value) {
  using detail::Json;
  if constexpr (std::is_same_v<T, std::string>) {
    return Json::string(value);
  } else if constexpr (std::is_integral_v<T>) {
    return Json::integer(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return {Json::Kind::number, fmt::format("{}", value)};
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_json(*value) : Json();
  } else {
    Json list = Json::array();
    for (const auto& item : value) list.items.push_back(to_json(item));
    return list;
  }
}

template <class T>
T from_json(const detail::Json& json) {
  if constexpr (std::is_same_v<T, std::string>) {
    return json.text;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(json.as_integer().value_or(0));
  } else if constexpr (std::is_floating_point_v<T>) {
    return json.as_number().value_or(0);
  } else if constexpr (requires(T value) { value.has_value(); }) {
    return from_json<typename T::value_type>(json);
  } else {
    T list(json.items.size());
    std::ranges::transform(json.items, list.begin(), &detail::Json::text);
    return list;
  }
}

std::string full_path(const std::string& path) { return std::filesystem::absolute(path).lexically_normal(); }

std::string real_folder(const std::string& out) { return std::filesystem::weakly_canonical(full_path(out) + "/."); }

/// A log within the output folder moves with it. A stream belongs to the process that was given it.
std::string lasting_name(const std::string& log, const std::string& out) {
  if (log.empty() || detail::LogFile::is_stream(log)) return "";
  const std::filesystem::path within = std::filesystem::path(full_path(log)).lexically_relative(full_path(out));
  return within.empty() || *within.begin() == ".." ? full_path(log) : within.string();
}

/// The options that every release has stored, to check them.
void inherit_data_order(RunOptions& options, const CheckpointValues& values) {
  const auto stored = [&](const char* name) {
    return options.common.given.contains(name) ? std::string() : values.get<std::string>(name);
  };
  options.common.seed = detail::parse_number<std::uint64_t>(stored("--seed")).value_or(options.common.seed);
  options.train.no_shuffle |= stored("--no-shuffle") == "given";
  DataChoice& data = options.train.data;
  if (!data.document_end) data.document_end = detail::parse_number<std::int32_t>(stored("--document-end"));
  if (!data.length && !values.contains(inputs_value))
    data.length = detail::parse_number<std::int64_t>(stored(detail::run_values::row_length));
}

}  // namespace

void record_inputs(RunOptions options, CheckpointValues& values) {
  TrainOptions& train = options.train;
  for (std::vector<std::string>* sources : {&train.data.sources, &train.validation}) {
    for (std::string& source : *sources)
      if (source != "synthetic" && source != "-" && !source.starts_with("-:"))
        source = std::filesystem::absolute(source);
  }
  for (std::string* log : {&train.metrics, &train.tensorboard}) *log = lasting_name(*log, train.output.out);
  options.common.given.clear();
  detail::Json inputs = detail::Json::object();
  visit_inputs(options, [&](const char* name, const auto& value) { inputs.add(name, to_json(value)); });
  inputs.add("--out", to_json(real_folder(train.output.out)));
  values.set(inputs_value, inputs.dump());
  if (train.held_out) values.set(held_out_value, *train.held_out);
}

void inherit_held_out(RunOptions& options, const Checkpoint& checkpoint) {
  if (!options.common.given.contains("--validation") && checkpoint.values().contains(held_out_value))
    options.train.held_out = checkpoint.values().get<double>(held_out_value);
}

void inherit_inputs(RunOptions& options, const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  inherit_data_order(options, values);
  if (!values.contains(inputs_value)) return;
  const detail::Json inputs = detail::Json::parse(values.get<std::string>(inputs_value), checkpoint.path());
  const std::set<std::string>& given = options.common.given;
  visit_inputs(options, [&]<class T>(const char* name, T& value) {
    if (!given.contains(name) && inputs[name]) value = from_json<T>(inputs[name]);
  });
  TrainOptions& train = options.train;
  // A copy of the folder must not cut the original's logs back to its own step.
  const bool is_copy = inputs["--out"].text != real_folder(train.output.out);
  for (const auto& [name, log] : {std::pair{"--metrics", &train.metrics}, {"--tensorboard", &train.tensorboard}}) {
    if (given.contains(name) || log->empty()) continue;
    if (!log->starts_with('/')) {
      *log = std::filesystem::path(train.output.out) / *log;
    } else if (is_copy) {
      log->clear();
    }
  }
}

}  // namespace tessera::cli
