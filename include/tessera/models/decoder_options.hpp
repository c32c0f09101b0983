#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tessera/pipeline/schedule.hpp"
#include "tessera/quant/recipe.hpp"

namespace tessera {

/// What keeps the load on a model's experts even.
struct Balancing {
  float weight = 0;     ///< The weight of the load-balancing aux loss.
  float bias_rate = 0;  ///< How far a router's bias moves in a step.

  /// For routers that start at random: the bias update if they have a bias, and otherwise the balance loss.
  static Balancing from_scratch(bool biased);
};

/// How a decoder is cut into chunks of layers, on a mesh with several pipeline stages.
struct PipelineOptions {
  /// With 1 the schedule is 1F1B, and with more it is interleaved.
  int chunks_per_stage = 1;
  /// The number of layers in each chunk. The first chunk also has the embedding, and the last the head. By default
  /// `create_model` balances their estimated times, and a decoder that you construct yourself their weights.
  std::vector<std::int64_t> cuts{};
  /// The row length at which those times are estimated.
  std::int64_t row_length = 2048;
  /// A schedule of your own, called as `PipelineSchedule::interleaved` is.
  std::function<PipelineSchedule(int stages, int chunks_per_stage, int microbatches)> schedule{};
  /// Leaves it uncut on the last stage, where an objective can call it. That suits a teacher or a reference model.
  bool last_stage_only = false;
};

/// How a decoder runs and trains. Apart from `recompute`, `recipe` and `pipeline`, these do nothing to a dense model.
struct DecoderOptions {
  /// Activation checkpointing: the backward pass runs each block again instead of keeping its activations.
  bool recompute = false;
  /// Runs a batch as two halves, so that one's exchange with the experts overlaps the other's compute.
  bool batch_split = false;
  /// Reaches the experts by an all-gather and a reduce-scatter, not by two all-to-alls.
  bool gather_tokens = false;
  /// Tokens travel to their experts as e4m3.
  bool fp8_dispatch = false;
  /// The weight of the load-balancing aux loss in the training loss. By default as `default_balancing` says.
  std::optional<float> balance_weight{};
  /// How far DeepSeek-V3's router bias moves in a step. By default as `default_balancing` says.
  std::optional<float> bias_rate{};
  /// The weight of DeepSeek's multi-token prediction (MTP) loss. At 0 the model has no MTP modules.
  float prediction_weight = 0;
  /// The layers' weights start with this recipe. `create_model` applies it to any family. A decoder of your own that
  /// you construct yourself refuses to run until its weights have it.
  Recipe recipe{};
  /// It matters only on a mesh with `stage`.
  PipelineOptions pipeline{};
};

}  // namespace tessera
