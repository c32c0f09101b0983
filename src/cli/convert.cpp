#include <fmt/format.h>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/train/model_source.hpp"

namespace tessera::cli {

void run_convert(const ConvertCommand& command) {
  const std::string &out = *command.output.out, &weights = *command.output.weights;
  if (command.fp8_block && weights != "fp8") throw InputError("--fp8-block belongs to --weights fp8");
  if (*command.settings.quantization != "none") {
    throw InputError("--quantization is for running a model. To store its weights as FP8, give --weights fp8.");
  }
  require_model_destination(out);
  ConvertOptions layout{
      .fp8_block = command.fp8_block, .stack_layers = command.layout == "scanned", .merge_adapter = !command.no_merge};
  if (command.experts) layout.stack_experts = *command.experts == "stacked";
  if (command.names) layout.multimodal_names = *command.names == "multimodal";

  Console console;
  const ModelSource source(command.settings, {.reporter = console.reporter()});
  source.launch([&](Rank& rank) {
    const auto [parameters, saved] = source.convert(rank, command.output, layout);
    const std::string carried =
        saved.carried_tensors > 0 ? fmt::format(", with {} tensors that the model does not use", saved.carried_tensors)
                                  : "";
    report(rank, command.json,
           {{"out", out},
            {"weights", weights},
            {"parameters", parameters},
            {"fp8_tensors", saved.fp8_tensors},
            {"carried_tensors", saved.carried_tensors}},
           fmt::format("wrote {} weights as {} to {}{}\n", parameters, weights, out, carried));
  });
}

}  // namespace tessera::cli
