#pragma once
// Messages between emulated ranks, as files, so that the ranks may be threads or processes.

#include <optional>
#include <string>

namespace emulator {

/// A new folder for messages, which goes when this process ends.
std::string open_post_office();

/// `path` is used once.
void post(const std::string& path, const std::string& contents);
/// Takes the message, if it is there.
std::optional<std::string> collect(const std::string& path);
/// Whether a message that was posted is still there.
bool awaits_collection(const std::string& path);

}  // namespace emulator
