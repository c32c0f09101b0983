#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::qwen3 {
namespace {

Preset sized(const char* name, const detail::PresetSizes& sizes, const char* hub_id) {
  return {name, detail::preset_json("Qwen3ForCausalLM", "qwen3", sizes), hub_id};
}

}  // namespace

std::vector<Preset> presets() {
  // clang-format off
  return {
      //                       vocab.  hidden inter. layers heads KV dim positions rope base tied
      sized("qwen3-tiny",      {   256,  128,   384,  4,  4, 2,  32,  40960, 1'000'000, true},  ""),
      sized("qwen3-0.6b",      {151936, 1024,  3072, 28, 16, 8, 128,  40960, 1'000'000, true},  "Qwen/Qwen3-0.6B"),
      sized("qwen3-1.7b",      {151936, 2048,  6144, 28, 16, 8, 128,  40960, 1'000'000, true},  "Qwen/Qwen3-1.7B"),
      sized("qwen3-1.7b-base", {151936, 2048,  6144, 28, 16, 8, 128,  40960, 1'000'000, true},  "Qwen/Qwen3-1.7B-Base"),
      sized("qwen3-4b",        {151936, 2560,  9728, 36, 32, 8, 128,  40960, 1'000'000, true},  "Qwen/Qwen3-4B"),
      sized("qwen3-4b-base",   {151936, 2560,  9728, 36, 32, 8, 128,  40960, 1'000'000, true},  "Qwen/Qwen3-4B-Base"),
      sized("qwen3-4b-thinking-2507",
                               {151936, 2560,  9728, 36, 32, 8, 128, 262144, 5'000'000, true},
            "Qwen/Qwen3-4B-Thinking-2507"),
      sized("qwen3-8b",        {151936, 4096, 12288, 36, 32, 8, 128,  40960, 1'000'000, false}, "Qwen/Qwen3-8B"),
      sized("qwen3-8b-base",   {151936, 4096, 12288, 36, 32, 8, 128,  40960, 1'000'000, false}, "Qwen/Qwen3-8B-Base"),
      sized("qwen3-14b",       {151936, 5120, 17408, 40, 40, 8, 128,  40960, 1'000'000, false}, "Qwen/Qwen3-14B"),
      sized("qwen3-14b-base",  {151936, 5120, 17408, 40, 40, 8, 128,  40960, 1'000'000, false}, "Qwen/Qwen3-14B-Base"),
      sized("qwen3-32b",       {151936, 5120, 25600, 64, 64, 8, 128,  40960, 1'000'000, false}, "Qwen/Qwen3-32B"),
  };
  // clang-format on
}

}  // namespace tessera::families::qwen3
