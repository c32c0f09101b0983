#pragma once
// Quantizing a tree of modules that is already built, and seeing what its products run in.

#include <functional>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera {

/// Gives a recipe to the weights that it matches. With the default recipe it is an exclusion.
struct QuantizationRule {
  /// A regular expression for the whole of a weight's path, or of its module's: `model\.layers\.\d+\.mlp\..*`.
  std::string module_path = ".*";
  /// None means all. `dot` takes in `router`.
  std::vector<Operation> operations{};
  /// What the products with those weights run in.
  Recipe recipe{};
};

/// Gives each weight of a product the recipe of the first rule that matches it, and returns how many are then
/// quantized. Embeddings and output heads stay as they are.
///
/// A rule that has no effect, a bad expression or an impossible recipe is an `InputError`, and nothing changes.
int quantize(const ParameterList& parameters, const std::vector<QuantizationRule>& rules);

/// The same with one rule for everything.
int quantize(const ParameterList& parameters, const Recipe& recipe);

/// Gives the weights that `recipe` covers the state that it needs, if any, for when it is passed as an argument.
void keep_amax_histories(const ParameterList& parameters, const Recipe& recipe);

/// The state of delayed scaling, to be saved and loaded with the weights. An `Optimizer` lists it with its own.
ParameterList amax_histories(const ParameterList& parameters);

/// Moves delayed scales on, and makes stochastic rounding a function of `updates`, the number of steps applied so far.
/// An `Optimizer` calls it. Whatever else updates weights should, on every rank after each step.
void finish_quantization_step(const ParameterList& parameters, std::int64_t updates, bool applied = true);

/// What the products with one weight run in.
struct ProductReport {
  std::string path;                      ///< The weight's, in the module tree.
  Operation operation = Operation::dot;  ///< `none` for an embedding or a head.
  Recipe recipe{};                       ///< The one that last ran, so an argument counts; before that, the one set.
  bool stored_as_codes = false;          ///< The weight is kept as an FP8 checkpoint had it.
};

/// An entry for each weight of a product, embeddings and heads included.
std::vector<ProductReport> quantization_report(const ParameterList& parameters);

/// A paragraph for each recipe. Paths that differ only in their first number are joined.
std::string to_string(const std::vector<ProductReport>& report);

namespace detail {

/// The start of `finish_quantization_step`, for at least one parameter. The result does the rest.
std::function<void(std::int64_t updates, bool applied)> start_finishing_quantization(const ParameterList& parameters);

}  // namespace detail
}  // namespace tessera
