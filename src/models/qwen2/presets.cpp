#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::qwen2 {
namespace {

Preset sized(const char* name, detail::PresetSizes sizes, const char* hub_id) {
  sizes.names_bias = false;
  return {name, detail::preset_json("Qwen2ForCausalLM", "qwen2", sizes), hub_id};
}

}  // namespace

std::vector<Preset> presets() {
  // clang-format off
  return {
      //                     vocab.  hidden inter. layers heads KV dim positions rope base tied
      sized("qwen2.5-0.5b", {151936,  896,  4864, 24, 14, 2,  64,  32768, 1'000'000, true},  "Qwen/Qwen2.5-0.5B-Instruct"),
      sized("qwen2.5-1.5b", {151936, 1536,  8960, 28, 12, 2, 128,  32768, 1'000'000, true},  "Qwen/Qwen2.5-1.5B-Instruct"),
      sized("qwen2.5-3b",   {151936, 2048, 11008, 36, 16, 2, 128,  32768, 1'000'000, true},  "Qwen/Qwen2.5-3B-Instruct"),
      sized("qwen2.5-7b",   {152064, 3584, 18944, 28, 28, 4, 128,  32768, 1'000'000, false}, "Qwen/Qwen2.5-7B-Instruct"),
      sized("qwen2.5-14b",  {152064, 5120, 13824, 48, 40, 8, 128,  32768, 1'000'000, false}, "Qwen/Qwen2.5-14B-Instruct"),
      sized("qwen2.5-32b",  {152064, 5120, 27648, 64, 40, 8, 128,  32768, 1'000'000, false}, "Qwen/Qwen2.5-32B-Instruct"),
      sized("qwen2.5-72b",  {152064, 8192, 29568, 80, 64, 8, 128,  32768, 1'000'000, false}, "Qwen/Qwen2.5-72B-Instruct"),
      sized("deepseek-r1-distill-qwen-1.5b",
                            {151936, 1536,  8960, 28, 12, 2, 128, 131072,    10'000, false},
            "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B"),
      sized("deepseek-r1-distill-qwen-7b",
                            {152064, 3584, 18944, 28, 28, 4, 128, 131072,    10'000, false},
            "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"),
  };
  // clang-format on
}

}  // namespace tessera::families::qwen2
