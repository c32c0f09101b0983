// Runs an FP8 release of Qwen3.5, such as Qwen/Qwen3.5-35B-A3B-FP8, on any mesh. The weights stay one byte each.
//
//   qwen3_5_fp8 FOLDER MESH ID...
//   qwen3_5_fp8 tests/data/models/qwen3_5_moe_fp8 expert=2,tensor=2 50 57 60

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

int main(int argc, char** argv) try {
  if (argc < 4) throw InputError("usage: qwen3_5_fp8 FOLDER MESH ID...");
  std::vector<std::int32_t> prompt;
  for (int i = 3; i < argc; ++i) prompt.push_back(std::stoi(argv[i]));

  launch(Mesh::parse(argv[2]), [&](Rank& rank) {
    const auto model = load_model(rank, argv[1]);  // Each rank reads only its own codes and their scales.
    GenerateOptions options{.max_tokens = 16, .stop_ids = read_stop_ids(argv[1], ModelConfig::read(argv[1]))};
    if (rank.is_first()) {
      std::printf("%s", to_string(quantization_report(*model)).c_str());
      std::printf("this rank holds %.3g MB\nids:", static_cast<double>(rank.device().usage().live_bytes) / 1e6);
      options.on_token = [](std::int32_t id) {
        std::printf(" %d", id);
        std::fflush(stdout);
      };
    }
    generate(*model, prompt, options);
    if (rank.is_first()) std::printf("\n");
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
