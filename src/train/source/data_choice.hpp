#pragma once
// From the settings that name data to what `TokenData` takes.

#include "tessera/data/token_data.hpp"
#include "tessera/train/reporter.hpp"
#include "tessera/train/settings.hpp"

namespace tessera::detail {

TextOptions with_file_settings(TextOptions options, const FileSettings& files);

/// Reports what it passes over in folders. Several processes cannot share a pipe.
std::vector<DataSource> sources_named(const std::vector<std::string>& names, int processes, const Reporter& reporter);

/// Reports the examples, among `total`, that are left out for this `cause`.
void note_left_out(const Reporter& reporter, const LeftOut& lost, std::int64_t total,
                   std::string_view cause = "for want of a reply to learn");

}  // namespace tessera::detail
