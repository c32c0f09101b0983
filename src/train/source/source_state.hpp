#pragma once
// What a `ModelSource` knows, for the trainer and the planner.

#include <filesystem>
#include <memory>
#include <optional>

#include "formats/output/export_record.hpp"
#include "tessera/train/checkpoint.hpp"
#include "tessera/train/model_source.hpp"
#include "train/run/delayed_ranges.hpp"
#include "train/source/model_place.hpp"
#include "train/source/quantization_choice.hpp"
#include "train/source/text_choice.hpp"

namespace tessera::detail {

/// The group of a checkpoint that has the weights.
inline constexpr const char* model_group = "model";
/// The group that has the moments and the state of delayed scaling.
inline constexpr const char* optimizer_group = "optimizer";

/// As `--dtype` or `--weights` spells it.
DType dtype_named(const std::string& name);

struct SourceState {
  SourceState(ModelSettings given, SourceOptions chosen);

  static const SourceState& of(const ModelSource& source) { return *source.state_; }

  /// The source with the `--dtype`, `--quantization` and `--dispatch` of `other`.
  ModelSource with_precision(const ModelSettings& other) const;
  /// The source with only the first `layers`, for a plan.
  ModelSource with_layers(std::int64_t layers) const;

  bool has_weights() const;
  /// Of the weights, if they are random. An adapter remembers its base's.
  std::uint64_t weights_seed() const;
  /// Throws for a hub model whose weights were not downloaded, which would otherwise get random ones.
  void require_fetched() const;
  /// Whether the weights include modules for multi-token prediction.
  bool stores_predictors() const;
  /// Whether the weights have every parameter of `model`.
  bool stores_all(const LanguageModel& model) const;
  /// Whether `--set` names the ids that end a generated text.
  bool sets_stop_ids() const;
  std::vector<std::int32_t> stop_ids() const;
  /// The ranges of delayed scaling that came with the weights. Every rank must call it.
  DelayedRanges delayed_ranges(const LanguageModel& model) const;
  /// Says where the weights come from, unless that is just what `--model` names.
  void explain_weights(const Rank& rank) const;
  /// Reports `line` on the first rank.
  void note(const Rank& rank, const std::string& line) const;

  ModelSettings settings;
  SourceOptions options;
  Mesh mesh;
  QuantizationChoice quantization;
  ModelPlace place;
  std::optional<Checkpoint> checkpoint;  ///< Set if the model's folder is one.
  ModelFacts facts;
  ModelConfig config;
  std::shared_ptr<const TextChoice> text;
  ModelDescription description;
};

/// The part of `ModelSource::fill` that leaves out the adapter and the delayed scales.
void fill_base(const ModelSource& source, const LanguageModel& model);

/// On the first rank, lists what each product of `model` runs in, if anything is quantized.
void note_quantization(const ModelSource& source, const LanguageModel& model, const DecoderOptions& decoder = {});

}  // namespace tessera::detail
