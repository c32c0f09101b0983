#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "cli/record.hpp"

namespace tessera::cli {

/// One JSON object per step and line, flushed as it comes. With an empty path it does nothing.
class MetricsFile {
 public:
  /// Keeps the lines that the file has for steps up to `last_step`, and drops the rest.
  MetricsFile(std::string path, std::int64_t last_step);

  void write(const Record& record);
  /// Makes the lines so far as durable as the checkpoint that is to follow them.
  void sync() const;

 private:
  std::string path_;
  std::ofstream stream_;
};

}  // namespace tessera::cli
