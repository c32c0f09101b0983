#pragma once
// Low-rank adapters (LoRA), and the folders in which PEFT keeps them. docs/adapters.md has examples.
//
// An adapter belongs to a parameter, so it reaches any model. Every rank must make these calls.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

/// A new adapter. A weight W then acts as W + s B A, where s is `alpha / rank`.
struct LoraOptions {
  std::int64_t rank = 16;         ///< The rows of A, and the columns of B.
  std::optional<double> alpha{};  ///< By default twice the rank.
  /// Parts of modules' names, such as "q_proj", "self_attn" or "experts". None means all linear layers and experts.
  std::vector<std::string> targets{};
  bool rank_stabilized = false;  ///< rsLoRA: s is `alpha / sqrt(rank)`.
  double dropout = 0;      ///< On the adapter's input, in a step whose batch has a `dropout_seed`. Not for experts.
  std::uint64_t seed = 0;  ///< Of A. B starts at 0, so the model starts unchanged.
};

/// Gives the targets adapters, freezes all other parameters, and returns the number of adapted modules. Call it before
/// making the optimizer, and again for other targets with another rank.
///
/// The model then lists the factors as parameters, such as `q_proj.lora_A.weight`. A target that matches nothing, or
/// that has an adapter already, is an `InputError`.
int add_lora(const ParameterList& model, const LoraOptions& options = {});

/// The same with the adapter of a PEFT folder. It is an `InputError` if a tensor or a setting there would be ignored.
void load_adapter(const ParameterList& model, const std::filesystem::path& folder);

/// How an adapter is written.
struct AdapterSaveOptions {
  std::string base_model{};      ///< The base's folder or hub id, as in `owner/name@revision`, for programs to load.
  DType dtype = DType::float32;  ///< float32, bfloat16 or float16.
  /// One pair of tensors for all of a layer's experts, or one for each. By default they are stacked if they can be.
  std::optional<bool> stack_experts{};
  /// Whether names have `language_model.`, as transformers' multimodal classes need. By default they are as they were
  /// read, or for a new adapter as `AutoModelForCausalLM` needs them.
  std::optional<bool> multimodal_names{};
  bool replace_model = false;  ///< Lets it take the place of a whole model that the folder has.
  /// As in `SaveOptions`.
  std::function<void(const std::filesystem::path& folder)> add_files{};
};

/// Writes the model's adapters as a PEFT folder, which changes in one step. It is an `InputError` if the model has
/// none, or if it trains other parameters too. To write W + s B A instead, call `save_model`.
void save_adapter(const ParameterList& model, const std::filesystem::path& folder,
                  const AdapterSaveOptions& options = {});

/// The factors of all the model's adapters. A checkpoint of an adapted model needs only these.
ParameterList adapter_parameters(const ParameterList& model);

/// Adds each adapter to its weight, in float32, and removes it. The weights stay frozen.
void merge_adapters(const ParameterList& model);

/// While this exists, the rank's models compute as their bases do, and without gradients.
class WithoutAdapters {
 public:
  /// Guards may nest: each restores what it found.
  explicit WithoutAdapters(Rank& rank)
      : untracked_(rank), tape_(rank.tape()), were_off_(std::exchange(tape_.adapters_off, true)) {}
  WithoutAdapters(const WithoutAdapters&) = delete;
  WithoutAdapters& operator=(const WithoutAdapters&) = delete;
  ~WithoutAdapters() { tape_.adapters_off = were_off_; }

 private:
  NoGradients untracked_;
  detail::Tape& tape_;
  bool were_off_;
};

}  // namespace tessera
