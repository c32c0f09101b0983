#pragma once

#include <optional>

#include "tessera/quant/recipe.hpp"

namespace tessera {

/// What keeps the load on a model's experts even.
struct Balancing {
  float weight = 0;     ///< The weight of the load-balancing aux loss.
  float bias_rate = 0;  ///< How far a router's bias moves in a step.

  /// For routers that start at random: the bias update if they have a bias, and otherwise the balance loss.
  static Balancing from_scratch(bool biased);
};

/// How a decoder runs and trains. Apart from `recompute` and `recipe`, these do nothing to a dense model.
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
};

}  // namespace tessera
