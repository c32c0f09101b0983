#pragma once
// How an adapter identifies the model that it was trained on.

#include "train/source/source_state.hpp"

namespace tessera::detail {

/// Stands for the base's weights, wherever they lie and however they are cut into files. It reads only samples.
std::string base_fingerprint(const SourceState& source);

/// For an adapter that is trained on this source.
AdapterRecord record_of_base(const SourceState& source);

/// Throws if the base was found by the adapter's word, and has other weights now. One that the user named gets a note.
void check_base(const SourceState& source);

/// Throws if an adapter that is written to `out` would take its own base's place.
void require_apart_from_base(const SourceState& source, const std::filesystem::path& out);

}  // namespace tessera::detail
