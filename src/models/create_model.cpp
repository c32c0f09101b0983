#include "tessera/models/create_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "tessera/models/dense.hpp"

namespace tessera {
namespace {

template <class Rules>
std::unique_ptr<LanguageModel> build_with(Rank& rank, const DenseConfig& config, const ModelOptions& options) {
  if (options.compute == DType::float32)
    return std::make_unique<DenseModel<float, Rules>>(rank, config, options.recompute);
  if (options.compute == DType::bfloat16)
    return std::make_unique<DenseModel<bfloat16, Rules>>(rank, config, options.recompute);
  throw InputError(fmt::format("a model computes in float32 or bfloat16, not in {}", to_string(options.compute)));
}

/// The sizes of `axis` at which the model can be built, with every other axis at 1.
std::string fitting_sizes(DenseConfig config, const Name& axis) {
  constexpr int largest_tried = 1024;
  config.layers = std::min<std::int64_t>(config.layers, 1);
  std::string fitting;
  for (int size = 1; size <= largest_tried; ++size) {
    Rank rank = Rank::dry_run({{axis, size}});
    try {
      const DenseModel<float> model(rank, config);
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
  const DenseConfig dense = DenseConfig::from(config);
  try {
    return options.auto_mode ? build_with<AutoRules<>>(rank, dense, options)
                             : build_with<DefaultRules>(rank, dense, options);
  } catch (const LayoutError& error) {
    if (error.axes().empty()) throw;
    std::string axes;
    for (const Name& axis : error.axes()) axes += (axes.empty() ? "" : " x ") + to_string(axis);
    throw LayoutError(error.fault(),
                      fmt::format("{} does not fit the mesh {}: {}. It fits where {} is one of {}.", config.origin(),
                                  to_string(rank.mesh()), cause_of(error), axes, fitting_sizes(dense, error.axes()[0])),
                      error.axes());
  }
}

std::unique_ptr<LanguageModel> load_model(Rank& rank, const std::filesystem::path& folder,
                                          const ModelOptions& options) {
  std::unique_ptr<LanguageModel> model = create_model(rank, ModelConfig::read(folder), options);
  load_weights(*model, folder);
  return model;
}

void save_model(const LanguageModel& model, ModelConfig config, const std::filesystem::path& folder,
                const SaveOptions& options) {
  save_weights(model, folder, options);
  config.set_dtype(options.dtype);
  if (model.rank().is_first()) config.write(folder);
  model.rank().barrier();
}

std::vector<std::string> config_keys(const ModelConfig& /*config*/) { return DenseConfig::keys(); }

}  // namespace tessera
