#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "formats/output/log_file.hpp"
#include "tessera/formats/event_file.hpp"
#include "tessera/quant/metrics.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera::detail {

/// Throws if the logs would land on each other, on what the run saves, or on a file of another kind.
void require_log_destinations(const TrainSettings& settings);

/// Throws if one of a hook's metrics has the name of one that the run writes itself.
void require_own_metric_names(const StepReport& report);

/// The metrics, the TensorBoard events and the trace of a run. One that fails is reported and dropped, since no log is
/// worth a run.
class RunLogs {
 public:
  /// The metrics keep their lines up to `last_step`. Every rank makes one, and only the first has files.
  RunLogs(Rank& rank, const TrainSettings& settings, std::int64_t last_step, Reporter reporter);

  void write(std::int64_t step, const StepReport& report, const QuantizationMetrics& codes);
  /// Makes the lines so far as durable as the checkpoint that is to follow them.
  void sync();
  /// Writes the trace, if one is being recorded. Every rank must call it.
  void finish_trace();

 private:
  bool succeeds(const std::function<void()>& write);

  Rank& rank_;
  Reporter reporter_;
  std::string trace_;
  std::int64_t last_traced_;
  std::optional<LogFile> metrics_;
  std::optional<EventFile> events_;
};

}  // namespace tessera::detail
