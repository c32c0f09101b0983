#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cli/console.hpp"
#include "cli/options.hpp"
#include "cli/record.hpp"
#include "formats/output/log_file.hpp"
#include "tessera/formats/event_file.hpp"

namespace tessera::cli {

/// Throws if the logs would land on each other, on what the run saves, or on a file of another kind.
void require_log_destinations(const TrainOptions& options);

/// The metrics, the TensorBoard events and the trace of a run. One that fails is reported and dropped, since no log is
/// worth a run.
class RunLogs {
 public:
  /// The metrics keep their lines up to `last_step`. Every rank makes one, and only the first has files.
  RunLogs(Rank& rank, const TrainOptions& options, std::int64_t last_step, ProgressBar& bar);

  void write(std::int64_t step, const Record& record);
  /// Makes the lines so far as durable as the checkpoint that is to follow them.
  void sync();
  /// Writes the trace, if one is being recorded. Every rank must call it.
  void finish_trace();

 private:
  bool succeeds(const std::function<void()>& write);

  Rank& rank_;
  ProgressBar& bar_;
  std::string trace_;
  std::int64_t last_traced_;
  std::optional<detail::LogFile> metrics_;
  std::optional<EventFile> events_;
};

}  // namespace tessera::cli
