#include "tessera/quant/recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "tessera/runtime/error.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

constexpr std::array recipes{Recipe(), Recipe::fp8_full()};

}  // namespace

std::vector<std::string> Recipe::names() {
  std::vector<std::string> all;
  all.reserve(recipes.size());
  for (const Recipe& recipe : recipes) all.emplace_back(recipe.name());
  return all;
}

Recipe Recipe::named(std::string_view name) {
  for (const Recipe& recipe : recipes) {
    if (recipe.name() == name) return recipe;
  }
  throw InputError(fmt::format("there is no quantization recipe '{}', only {}{}", name, fmt::join(names(), ", "),
                               detail::did_you_mean(name, names())));
}

}  // namespace tessera
