#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::mistral {
namespace {

Preset sized(const char* name, detail::PresetSizes sizes, std::string_view window, const char* hub_id) {
  sizes.norm_epsilon = "1e-05";
  sizes.names_bias = false;
  const std::string more = fmt::format(R"("sliding_window": {})", window);
  return {name, detail::preset_json("MistralForCausalLM", "mistral", sizes, more), hub_id};
}

}  // namespace

std::vector<Preset> presets() {
  // clang-format off
  return {
      //                          vocab.  hidden inter. layers heads KV dim positions rope base  window
      sized("mistral-7b-v0.1",   { 32000, 4096, 14336, 32, 32, 8, 128,  32768,      10'000}, "4096",
            "mistralai/Mistral-7B-v0.1"),
      sized("mistral-7b-v0.3",   { 32768, 4096, 14336, 32, 32, 8, 128,  32768,   1'000'000}, "null",
            "mistralai/Mistral-7B-Instruct-v0.3"),
      sized("mistral-nemo-12b",  {131072, 5120, 14336, 40, 32, 8, 128, 131072,   1'000'000}, "null",
            "mistralai/Mistral-Nemo-Instruct-2407"),
      sized("mistral-small-24b", {131072, 5120, 32768, 40, 32, 8, 128,  32768, 100'000'000}, "null",
            "mistralai/Mistral-Small-24B-Instruct-2501"),
  };
  // clang-format on
}

}  // namespace tessera::families::mistral
