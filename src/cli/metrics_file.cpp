#include "cli/metrics_file.hpp"

#include <algorithm>
#include <optional>

#include "io/file.hpp"
#include "io/json.hpp"
#include "runtime/refuse.hpp"

namespace tessera::cli {
namespace {

/// Pipes and terminals take metrics too, but have no past.
bool is_regular(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::optional<std::int64_t> step_of(std::string_view line) {
  try {
    const detail::Json record = detail::Json::parse(line, "");
    const detail::Json* step = record.find("step");
    return step != nullptr ? step->as_integer() : std::nullopt;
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
    const bool torn = !step && end == file.bytes.size() && line.starts_with('{');
    if (torn || step > last_step) break;
    if (!step) detail::refuse(path, "line {} is not a step's metrics, so --metrics cannot continue this file", number);
    kept = end;
    if (step == last_step) break;
  }
  return kept;
}

}  // namespace

MetricsFile::MetricsFile(std::string path, std::int64_t last_step) : path_(std::move(path)) {
  if (path_.empty()) return;
  stream_.open(path_, std::ios::app);
  if (!stream_) throw InputError(fmt::format("--metrics: cannot create {}", path_));
  if (!is_regular(path_)) return;
  const std::size_t kept = last_step > 0 ? end_of_kept_lines(path_, last_step) : 0;
  std::filesystem::resize_file(path_, kept);
  if (kept > 0) stream_ << '\n' << std::flush;
}

void MetricsFile::write(const Record& record) {
  if (path_.empty()) return;
  if (!(stream_ << record.line() << std::flush)) throw Error(fmt::format("cannot write to {}", path_));
}

void MetricsFile::sync() const {
  if (is_regular(path_)) detail::InputFile(path_).sync();
}

}  // namespace tessera::cli
