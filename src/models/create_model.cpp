#include "tessera/models/create_model.hpp"

#include <fmt/format.h>

#include <string_view>

#include "formats/weights/table_choice.hpp"
#include "models/missed_weights.hpp"
#include "models/stage_cuts.hpp"

namespace tessera {
namespace {

/// The sizes of `axis` at which the model can be built, with every other axis at 1.
std::string fitting_sizes(const ModelFamily& family, const ModelDescription& description, const Name& axis) {
  constexpr int largest_tried = 1024;
  std::string fitting;
  for (int size = 1; size <= largest_tried; ++size) {
    Rank rank = Rank::dry_run({{axis, size}});
    try {
      family.build(rank, description, {});
    } catch (const LayoutError&) {
      continue;
    }
    fitting += fmt::format("{}{}", size == 1 ? "" : ", ", size);
  }
  return fitting;
}

/// The refusal without the sizes that would fit that one tensor, which may not fit the others.
std::string_view cause_of(const LayoutError& error) {
  std::string_view text = error.what();
  text.remove_prefix(text.find(' ') + 1);
  return text.substr(0, text.find(';'));
}

}  // namespace

std::unique_ptr<LanguageModel> create_model(Rank& rank, const ModelConfig& config, const ModelOptions& options,
                                            const ModelRegistry& registry) {
  const ModelFamily& family = registry.family_of(config);
  const ModelDescription description = registry.describe(config);
  if (options.decoder.prediction_weight > 0 && description.prediction_modules.empty()) {
    throw InputError(fmt::format(
        "{}: multi-token prediction needs a model with prediction modules (num_nextn_predict_layers of 1 or more)",
        config.origin()));
  }
  if (options.compute != DType::float32 && options.compute != DType::bfloat16)
    throw InputError(fmt::format("a model computes in float32 or bfloat16, not in {}", to_string(options.compute)));
  try {
    const auto build = [&](Rank& on, const ModelOptions& how) {
      std::unique_ptr<LanguageModel> built = family.build(on, description, how);
      for (const NamedParameter& entry : detail::weights_missed_by(how.decoder.recipe, *built))
        entry.parameter.set_recipe(how.decoder.recipe);
      return built;
    };
    auto model = build(rank, detail::with_pipeline_cuts(rank, options, description.max_positions, build));
    detail::remember_tables(*model, config, [registry, config](const ModelConfig& given) -> WeightTable {
      if (registry.find_family_of(given) != nullptr) return registry.weight_table(given);
      // Files without a config have a tensor for each parameter. A square one would not show that it is transposed.
      return {.transposed = registry.weight_table(config).transposed};
    });
    return model;
  } catch (const LayoutError& error) {
    if (error.axes().empty()) throw;
    std::string axes;
    for (const Name& axis : error.axes()) axes += (axes.empty() ? "" : " x ") + to_string(axis);
    throw LayoutError(
        error.fault(),
        fmt::format("{} does not fit the mesh {}: {}. It fits where {} is one of {}.", config.origin(),
                    to_string(rank.mesh()), cause_of(error), axes, fitting_sizes(family, description, error.axes()[0])),
        error.axes());
  }
}

std::unique_ptr<LanguageModel> load_model(Rank& rank, const std::filesystem::path& folder, const ModelOptions& options,
                                          const ModelRegistry& registry) {
  const ModelConfig config = ModelConfig::read(folder);
  const Balancing usual = default_balancing(config, Start::from_trained, registry);
  ModelOptions chosen = options;
  chosen.decoder.balance_weight = options.decoder.balance_weight.value_or(usual.weight);
  chosen.decoder.bias_rate = options.decoder.bias_rate.value_or(usual.bias_rate);
  std::unique_ptr<LanguageModel> model = create_model(rank, config, chosen, registry);
  load_weights(*model, folder);
  return model;
}

}  // namespace tessera
