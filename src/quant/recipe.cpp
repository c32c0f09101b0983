#include "tessera/quant/recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

std::array<Recipe, 7> named_recipes() {
  return {Recipe(),       Recipe::fp8_full(), Recipe::fp8_block(), Recipe::fp8_delayed(), Recipe::fp8_weight_only(),
          Recipe::int8(), Recipe::aqt_int8()};
}

/// Such as "e4m3/1x128" or "int8/channel/rms,7".
std::string spell_factor(const Recipe& recipe, const Quantizer& quantizer) {
  if (!quantizer.quantizes()) return "unquantized";
  const Granularity granularity = quantizer.effective_granularity();
  const std::string shape = granularity == Granularity::tile    ? fmt::format("1x{}", recipe.tile)
                            : granularity == Granularity::block ? fmt::format("{0}x{0}", recipe.tile)
                                                                : std::string(to_string(granularity));
  const std::string method = quantizer.calibration == Calibration() ? "" : "/" + to_string(quantizer.calibration);
  return fmt::format("{}/{}{}", to_string(quantizer.type), shape, method);
}

}  // namespace

std::string_view to_string(Operation operation) {
  return std::array{"dot", "router", "gmm", "none"}[static_cast<std::size_t>(operation)];
}
std::string_view to_string(Granularity granularity) {
  return std::array{"tensor", "channel", "tile", "block"}[static_cast<std::size_t>(granularity)];
}
std::string_view to_string(Residuals residuals) {
  return std::array{"codes", "requantized", "original"}[static_cast<std::size_t>(residuals)];
}

Recipe Recipe::fp8_full() { return {"fp8_full", {DType::e4m3}, {DType::e4m3}, {DType::e5m2}}; }

Recipe Recipe::fp8_block() {
  const Quantizer tiles{DType::e4m3, Granularity::tile};
  return {.name = "fp8_block",
          .activations = tiles,
          .weights = {DType::e4m3, Granularity::block},
          .gradients = tiles,
          .residuals = Residuals::requantized,
          .routers = false};
}

Recipe Recipe::fp8_delayed() {
  const auto delayed = [](DType type) { return Quantizer{type, Granularity::tensor, {Calibration::Method::delayed}}; };
  return {.name = "fp8_delayed",
          .activations = delayed(DType::e4m3),
          .weights = delayed(DType::e4m3),
          .gradients = delayed(DType::e5m2),
          .residuals = Residuals::requantized};
}

Recipe Recipe::fp8_weight_only() {
  return {.name = "fp8_weight_only",
          .weights = {DType::e4m3, Granularity::block},
          .residuals = Residuals::requantized,
          .routers = false};
}

Recipe Recipe::int8() { return {"int8", {DType::int8}, {DType::int8}, {DType::int8}}; }

Recipe Recipe::aqt_int8() {
  const Quantizer each{.type = DType::int8, .symmetric = true};
  return {.name = "aqt_int8",
          .activations = each,
          .weights = each,
          .gradients = each,
          .residuals = Residuals::requantized,
          .stochastic_rounding = true};
}

std::vector<std::string> Recipe::names() {
  const auto recipes = named_recipes();
  std::vector<std::string> all(recipes.size());
  std::ranges::transform(recipes, all.begin(), &Recipe::name);
  return all;
}

Recipe Recipe::named(std::string_view name) {
  for (const Recipe& recipe : named_recipes()) {
    if (recipe.name == name) return recipe;
  }
  throw InputError(fmt::format("there is no quantization recipe '{}', only {}{}", name, fmt::join(names(), ", "),
                               did_you_mean(name, names())));
}

bool Recipe::needs_history() const {
  return std::ranges::any_of(std::array{activations, weights, gradients}, [](const Quantizer& quantizer) {
    return quantizer.quantizes() && quantizer.calibration.method == Calibration::Method::delayed;
  });
}

bool Recipe::reuses_codes(const Quantizer& operand) const {
  const bool tiled = operand.effective_granularity() >= Granularity::tile;
  return residuals == Residuals::codes && gradients.quantizes() && operand.quantizes() && !tiled;
}

void Recipe::check() const {
  for (const auto& [part, quantizer] :
       {std::pair{"activations", activations}, {"weights", weights}, {"gradients", gradients}}) {
    try {
      if (quantizer.quantizes()) {
        quantizer.calibration.check(quantizer.type);
      } else if (quantizer.calibration != Calibration()) {
        throw InputError("they have a calibration but no type of codes");
      }
      if (quantizer.symmetric && quantizer.calibration.asymmetric()) {
        throw InputError("symmetric codes do not go with an asymmetric calibration");
      }
    } catch (const InputError& error) {
      detail::refuse(fmt::format("the {} of the recipe {}", part, name), "{}", error.what());
    }
  }
  if (tile < 2 || tile > largest_tile)
    detail::refuse("the recipe " + name, "a tile has from 2 to {} elements, not {}", largest_tile, tile);
  if (stochastic_rounding && gradients.type != DType::int8) {
    detail::refuse("the recipe " + name, "stochastic rounding is for int8 gradients");
  }
}

std::string describe(const Recipe& recipe) {
  const auto residual = [&recipe](const Quantizer& operand) {
    if (recipe.reuses_codes(operand)) return std::string(to_string(operand.type)) + "/forward";
    return spell_factor(recipe, recipe.residuals == Residuals::requantized ? operand : Quantizer());
  };
  const std::string gradient =
      spell_factor(recipe, recipe.gradients) + (recipe.stochastic_rounding ? "/stochastic" : "");
  return fmt::format("forward {} x {}, input gradient {} x {}, weight gradient {} x {}",
                     spell_factor(recipe, recipe.activations), spell_factor(recipe, recipe.weights), gradient,
                     residual(recipe.weights), residual(recipe.activations), gradient);
}

}  // namespace tessera
