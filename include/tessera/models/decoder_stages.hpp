#pragma once
// How a decoder's layers lie on the stages of a pipeline.

#include <cstdint>
#include <utility>
#include <vector>

#include "tessera/models/decoder_options.hpp"
#include "tessera/nn/module.hpp"
#include "tessera/pipeline/chunks.hpp"

namespace tessera::detail {

class DecoderStages {
 public:
  /// Cuts the layers into chunks, and places each parameter on the stages that use it.
  DecoderStages(Rank& rank, const ParameterList& parameters, std::int64_t layers, const PipelineOptions& options);

  const std::vector<std::int64_t>& cuts() const { return cuts_; }
  int chunks() const { return static_cast<int>(cuts_.size()); }
  /// The first layer of a chunk, or the number of layers for the chunk after the last.
  std::int64_t first_layer(int chunk) const;
  /// The extent of the first parameter that has a dimension `embed`.
  std::int64_t width() const { return width_; }
  PipelineSchedule schedule(int microbatches) const;
  /// The first chunk that uses a trainable parameter, or else the last.
  int first_trained_chunk() const;

 private:
  int stages_;
  PipelineOptions options_;
  std::vector<std::int64_t> cuts_;
  std::vector<std::pair<AnyParameter, int>> first_chunks_;
  std::int64_t width_ = 0;
};

/// Throws unless a decoder's own way to its loss is the one that a pipeline runs.
void require_plain_loss(bool is_plain);

}  // namespace tessera::detail
