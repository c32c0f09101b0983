#include "tessera/models/create_model.hpp"

#include <fmt/format.h>

#include <string_view>

#include "tessera/models/deepseek.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/hybrid.hpp"
#include "tessera/models/qwen3_custom_moe.hpp"
#include "tessera/models/qwen3_moe.hpp"

namespace tessera {
namespace {

using Model = std::unique_ptr<LanguageModel>;

template <Real T, class Rules>
struct Builder {
  Rank& rank;
  const DecoderOptions& options;

  Model operator()(const DenseConfig& config) const {
    return std::make_unique<DenseModel<T, Rules>>(rank, config, options);
  }
  Model operator()(const Qwen3MoeConfig& config) const {
    return std::make_unique<Qwen3Moe<T, Rules>>(rank, config, options);
  }
  Model operator()(const Qwen3CustomMoeConfig& config) const {
    return std::make_unique<Qwen3CustomMoe<T, Rules>>(rank, config, options);
  }
  Model operator()(const DeepSeekConfig& config) const {
    return std::make_unique<DeepSeek<T, Rules>>(rank, config, options);
  }
  Model operator()(const HybridConfig& config) const {
    return std::make_unique<HybridModel<T, Rules>>(rank, config, options);
  }
};

template <class Rules>
Model build_with(Rank& rank, const AnyConfig& config, const ModelOptions& options) {
  if (options.compute == DType::float32) return std::visit(Builder<float, Rules>{rank, options.decoder}, config);
  if (options.compute == DType::bfloat16) return std::visit(Builder<bfloat16, Rules>{rank, options.decoder}, config);
  throw InputError(fmt::format("a model computes in float32 or bfloat16, not in {}", to_string(options.compute)));
}

/// The sizes of `axis` at which the model can be built, with every other axis at 1.
std::string fitting_sizes(const AnyConfig& config, const Name& axis) {
  constexpr int largest_tried = 1024;
  std::string fitting;
  for (int size = 1; size <= largest_tried; ++size) {
    Rank rank = Rank::dry_run({{axis, size}});
    try {
      build_with<DefaultRules>(rank, config, {});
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

std::unique_ptr<LanguageModel> create_model(Rank& rank, const ModelConfig& config, const ModelOptions& options) {
  const AnyConfig family = read_any_config(config);
  const auto* deepseek = std::get_if<DeepSeekConfig>(&family);
  if (options.decoder.prediction_weight > 0 && (deepseek == nullptr || deepseek->prediction_depth == 0)) {
    throw InputError(
        fmt::format("{}: multi-token prediction needs a DeepSeek model with num_nextn_predict_layers of 1 or more",
                    config.origin()));
  }
  try {
    Model model = options.auto_mode ? build_with<AutoRules<>>(rank, family, options)
                                    : build_with<DefaultRules>(rank, family, options);
    if (const auto& recipe = options.decoder.explicit_recipe) {
      recipe->check();
      keep_amax_histories(*model, *recipe);
    }
    return model;
  } catch (const LayoutError& error) {
    if (error.axes().empty()) throw;
    std::string axes;
    for (const Name& axis : error.axes()) axes += (axes.empty() ? "" : " x ") + to_string(axis);
    throw LayoutError(
        error.fault(),
        fmt::format("{} does not fit the mesh {}: {}. It fits where {} is one of {}.", config.origin(),
                    to_string(rank.mesh()), cause_of(error), axes, fitting_sizes(family, error.axes()[0])),
        error.axes());
  }
}

std::unique_ptr<LanguageModel> load_model(Rank& rank, const std::filesystem::path& folder,
                                          const ModelOptions& options) {
  const ModelConfig config = ModelConfig::read(folder);
  const Balancing usual = default_balancing(config, Start::from_trained);
  ModelOptions chosen = options;
  chosen.decoder.balance_weight = options.decoder.balance_weight.value_or(usual.weight);
  chosen.decoder.bias_rate = options.decoder.bias_rate.value_or(usual.bias_rate);
  std::unique_ptr<LanguageModel> model = create_model(rank, config, chosen);
  load_weights(*model, folder);
  return model;
}

}  // namespace tessera
