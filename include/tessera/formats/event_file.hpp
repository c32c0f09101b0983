#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tessera {
namespace detail {
class LogFile;
}

/// Scalars for TensorBoard, flushed as they come.
class EventFile {
 public:
  /// Makes a new file in `folder`, which is created if need be. TensorBoard will drop what the folder's earlier files
  /// have from `first_step` on, so a resumed run shows as one curve.
  EventFile(const std::filesystem::path& folder, std::int64_t first_step);

  /// Each value under its tag, such as "train/loss".
  void write(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars);

 private:
  void write_event(std::int64_t step, const std::string& contents);

  std::shared_ptr<detail::LogFile> file_;
};

}  // namespace tessera
