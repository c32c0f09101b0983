#include "train/trainer/run_logs.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "formats/companion_files.hpp"
#include "formats/json.hpp"
#include "formats/output/places.hpp"
#include "formats/trace.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/trace.hpp"
#include "train/run/run_folder.hpp"

namespace tessera::detail {
namespace {

/// The first step allocates and the second starts to prefetch, so the third is the first typical one.
constexpr int traced_steps = 3;
constexpr std::string_view line_start = metrics_line_start;

/// The busiest expert's load over its layer's mean: 1 is perfect balance.
double imbalance(const std::vector<ExpertLoad>& loads) {
  double worst = 0;
  for (const ExpertLoad& load : loads) {
    const double total = std::accumulate(load.begin(), load.end(), 0.0);
    worst = std::max(worst, static_cast<double>(std::ranges::max(load) * std::ssize(load)) / total);
  }
  return worst;
}

nlohmann::ordered_json metrics_of(std::int64_t step, const StepReport& report, const QuantizationMetrics& codes,
                                  const std::vector<Fallback>& fallbacks) {
  nlohmann::ordered_json line{{"step", step},
                              {"loss", report.loss},
                              {"grad_norm", report.result.grad_norm},
                              {"tokens_per_s", report.tokens_per_s},
                              {"lr", report.learning_rate},
                              {"skipped", !report.result.applied}};
  if (!report.expert_loads.empty() && !report.result.empty) {
    line["expert_imbalance"] = imbalance(report.expert_loads);
    line["expert_load"] = report.expert_loads;
  }
  for (const auto& [part, losses] :
       {std::pair{"activations", codes.activations}, {"weights", codes.weights}, {"gradients", codes.gradients}}) {
    if (!losses) continue;
    line[std::string("saturation_") + part] = losses->saturated;
    line[std::string("underflow_") + part] = losses->underflowed;
  }
  for (const auto& [cause, count] : fallbacks) line["fallbacks"][cause] = count;
  if (report.validation_loss) line["validation_loss"] = *report.validation_loss;
  for (const auto& [name, value] : report.metrics) line.emplace(name, value);
  return line;
}

/// Under the tags that TensorBoard groups them by.
std::vector<std::pair<std::string, double>> scalars_of(const nlohmann::ordered_json& line) {
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [name, value] : line.items()) {
    if (value.is_number_float())
      scalars.emplace_back(name == "validation_loss" ? "validation/loss" : "train/" + name, value.get<double>());
  }
  return scalars;
}

std::optional<std::int64_t> step_of(std::string_view line) {
  try {
    const Json record = Json::parse(line, "");
    // Other trainers' logs have a step and a loss too.
    for (const char* key : {"loss", "grad_norm", "tokens_per_s", "skipped"}) {
      if (record.find(key) == nullptr) return std::nullopt;
    }
    return line.starts_with(line_start) ? record["step"].as_integer() : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Where the text of the last line to keep ends, before its line feed.
std::size_t end_of_kept_lines(const std::string& path, std::int64_t last_step) {
  const SharedBytes file = InputFile(path).map();
  std::size_t kept = 0;
  for (std::size_t start = 0, number = 1; start < file.bytes.size(); ++number) {
    const std::size_t end = std::min(file.bytes.find('\n', start), file.bytes.size());
    const std::string_view line = file.bytes.substr(start, end - start);
    start = end + 1;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::optional<std::int64_t> step = step_of(line);
    const bool torn = !step && end == file.bytes.size() && line_start.starts_with(line.substr(0, line_start.size()));
    if (torn || step > last_step) break;
    if (!step) refuse(path, "line {} is not a step's metrics, so --metrics cannot use this file", number);
    kept = end;
    if (step == last_step) break;
  }
  return kept;
}

}  // namespace

void require_log_destinations(const TrainSettings& settings) {
  namespace fs = std::filesystem;
  const auto is_file = [](const std::string& log) { return !log.empty() && !LogFile::is_stream(log); };
  const auto resolved = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); };
  if (is_file(*settings.trace) && is_file(*settings.metrics) &&
      resolved(*settings.trace) == resolved(*settings.metrics))
    throw InputError("--trace and --metrics name the same file");
  for (const std::string& log : {*settings.metrics, *settings.trace, *settings.tensorboard}) {
    if (!is_file(log)) continue;
    require_unprotected(log);
    if (settings.out->empty()) continue;
    const std::string within = resolved(log).lexically_relative(resolved(*settings.out));
    if (within.starts_with("checkpoints/") || is_model_file(within))
      throw InputError(fmt::format("{} would overwrite what --out saves", log));
  }
}

void require_own_metric_names(const StepReport& report) {
  if (report.metrics.empty()) return;
  const nlohmann::ordered_json usual = metrics_of(0, {.expert_loads = {{1}}, .validation_loss = 0}, {}, {{"any"}});
  for (const auto& [name, value] : report.metrics) {
    if (usual.contains(name) || name.starts_with("saturation_") || name.starts_with("underflow_"))
      throw InputError(
          fmt::format("a hook's metric is named '{}', as one of the run's is. Choose another name.", name));
  }
}

RunLogs::RunLogs(Rank& rank, const TrainSettings& settings, std::int64_t last_step, Reporter reporter)
    : rank_(rank), reporter_(std::move(reporter)), trace_(*settings.trace), last_traced_(last_step + traced_steps) {
  if (!trace_.empty()) rank_.device().record_to(std::make_shared<Timeline>());
  if (!rank_.is_first()) return;
  if (!trace_.empty()) require_trace_destination(trace_);
  if (!settings.metrics->empty()) metrics_.emplace(*settings.metrics);
  const bool has_past = metrics_ && !LogFile::is_stream(*settings.metrics);
  const std::size_t kept = has_past ? end_of_kept_lines(*settings.metrics, last_step) : 0;
  if (!settings.tensorboard->empty()) events_.emplace(*settings.tensorboard, last_step + 1);
  if (has_past) metrics_->cut(static_cast<std::int64_t>(kept));  // Only now, when nothing is left to refuse.
  if (kept > 0) metrics_->append("\n");
}

bool RunLogs::succeeds(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const CommunicationError&) {
    throw;
  } catch (const Error& error) {
    if (rank_.is_first()) reporter_.note(fmt::format("{}. The run goes on without this log.", error.what()));
    return false;
  }
}

void RunLogs::write(std::int64_t step, const StepReport& report, const QuantizationMetrics& codes) {
  const nlohmann::ordered_json line =
      metrics_ || events_ ? metrics_of(step, report, codes, rank_.device().fallbacks()) : nullptr;
  const auto text = [&] { return line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n'; };
  if (metrics_ && !succeeds([&] { metrics_->append(text()); })) metrics_.reset();
  if (events_ && !succeeds([&] { events_->write(step, scalars_of(line)); })) events_.reset();
  if (step == last_traced_) finish_trace();
}

void RunLogs::sync() {
  if (metrics_ && !succeeds([&] { metrics_->sync(); })) metrics_.reset();
}

void RunLogs::finish_trace() {
  const std::shared_ptr<Timeline> timeline = rank_.device().timeline();
  rank_.device().record_to(nullptr);
  if (timeline) succeeds([&] { write_trace(rank_, *timeline, trace_); });
}

}  // namespace tessera::detail
