#include "cli/run_logs.hpp"

#include <algorithm>

#include "formats/companion_files.hpp"
#include "formats/json.hpp"
#include "formats/output/places.hpp"
#include "formats/trace.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/trace.hpp"
#include "train/run/run_folder.hpp"

namespace tessera::cli {
namespace {

/// The first step allocates and the second starts to prefetch, so the third is the first typical one.
constexpr int traced_steps = 3;
constexpr std::string_view line_start = detail::metrics_line_start;

/// Under the tags that TensorBoard groups them by.
std::vector<std::pair<std::string, double>> scalars_of(const Record& record) {
  std::vector<std::pair<std::string, double>> scalars = record.numbers();
  for (auto& [name, value] : scalars)
    name = name == "validation_loss" ? "validation/loss" : fmt::format("train/{}", name);
  return scalars;
}

std::optional<std::int64_t> step_of(std::string_view line) {
  try {
    const detail::Json record = detail::Json::parse(line, "");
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
  const detail::SharedBytes file = detail::InputFile(path).map();
  std::size_t kept = 0;
  for (std::size_t start = 0, number = 1; start < file.bytes.size(); ++number) {
    const std::size_t end = std::min(file.bytes.find('\n', start), file.bytes.size());
    const std::string_view line = file.bytes.substr(start, end - start);
    start = end + 1;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::optional<std::int64_t> step = step_of(line);
    const bool torn = !step && end == file.bytes.size() && line_start.starts_with(line.substr(0, line_start.size()));
    if (torn || step > last_step) break;
    if (!step) detail::refuse(path, "line {} is not a step's metrics, so --metrics cannot use this file", number);
    kept = end;
    if (step == last_step) break;
  }
  return kept;
}

}  // namespace

void require_log_destinations(const TrainOptions& options) {
  namespace fs = std::filesystem;
  const auto is_file = [](const std::string& log) { return !log.empty() && !detail::LogFile::is_stream(log); };
  const auto resolved = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); };
  if (is_file(options.trace) && is_file(options.metrics) && resolved(options.trace) == resolved(options.metrics))
    throw InputError("--trace and --metrics name the same file");
  for (const std::string& log : {options.metrics, options.trace, options.tensorboard}) {
    if (!is_file(log)) continue;
    detail::require_unprotected(log);
    if (options.output.out.empty()) continue;
    const std::string within = resolved(log).lexically_relative(resolved(options.output.out));
    if (within.starts_with("checkpoints/") || detail::is_model_file(within))
      throw InputError(fmt::format("{} would overwrite what --out saves", log));
  }
}

RunLogs::RunLogs(Rank& rank, const TrainOptions& options, std::int64_t last_step, ProgressBar& bar)
    : rank_(rank), bar_(bar), trace_(options.trace), last_traced_(last_step + traced_steps) {
  if (!trace_.empty()) rank_.device().record_to(std::make_shared<Timeline>());
  if (!rank_.is_first()) return;
  if (!trace_.empty()) detail::require_trace_destination(trace_);
  if (!options.metrics.empty()) metrics_.emplace(options.metrics);
  const bool has_past = metrics_ && !detail::LogFile::is_stream(options.metrics);
  const std::size_t kept = has_past ? end_of_kept_lines(options.metrics, last_step) : 0;
  if (!options.tensorboard.empty()) events_.emplace(options.tensorboard, last_step + 1);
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
    bar_.note(fmt::format("{}. The run goes on without this log.", error.what()));
    return false;
  }
}

void RunLogs::write(std::int64_t step, const Record& record) {
  if (metrics_ && !succeeds([&] { metrics_->append(record.line()); })) metrics_.reset();
  if (events_ && !succeeds([&] { events_->write(step, scalars_of(record)); })) events_.reset();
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

}  // namespace tessera::cli
