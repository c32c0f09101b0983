#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <thread>

#include "arguments.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/launch.hpp"

namespace tessera::cli {
namespace {

constexpr int failed = 1;
constexpr int bad_input = 2;

/// What every command that takes a model has.
void add_common(CLI::App& command, ModelSettings& settings, bool& json) {
  add_settings(command, settings.all());
  command.add_option_function<std::string>(
      "--config", [&settings](const std::string& file) { settings.run_file = file; },
      "A JSON file of options; those on the command line win");
  command.add_flag("--json", json, "Prints the result as one JSON object on the last line");
  for (const std::string media : {"--image", "--video", "--audio"}) {
    const auto refuse = [media](const std::string& /*path*/) {
      throw InputError(media + ": multimodal input is not implemented; tessera runs only the language model, on text");
    };
    command.add_option_function<std::string>(media, refuse)->group("");
  }
}

// Neither the model nor the data is required, since a resumed run has its own.
void add_train(CLI::App& command, TrainCommand& options) {
  add_settings(command, options.settings.DataSettings::all());
  add_settings(command, options.settings.all());
}

/// It takes a command line of `train` as it is, and writes nothing.
void add_plan(CLI::App& command, PlanCommand& options) {
  command.add_option("--devices", options.devices, "Ranks every mesh of so many that keeps the axes of --mesh")
      ->transform(at_least(1, 1 << 20));
  command.add_flag("--exact", options.exact, "Plans each of those in full, also in a long search");
  command.add_option("--memory", options.memory_bytes, "Of a device, such as 80GiB; by default the hardware's")
      ->transform(byte_size(true));
  command.add_option("--hardware", options.hardware,
                     "h100, h200, a100, cpu or a JSON file; by default as --device says");
  command.add_option("--draw", options.draw, "Draws how the tensor of this name lies on the mesh")
      ->allow_extra_args(false)
      ->take_all();
  add_train(command, options);
  command.get_option("--model")->required();
}

void add_eval(CLI::App& command, EvalCommand& options) {
  add_settings(command, options.data.all());
  command.get_option("--model")->required();
  command.get_option("--data")->required();
  command.add_option("--batch", options.batch, "Sequences at a time, over all ranks")->transform(at_least(1, 1e7));
  command.add_option("--logits", options.logits, "Writes all logits to this safetensors file");
}

void add_convert(CLI::App& command, ConvertCommand& options) {
  add_settings(command, options.output.all());
  command.get_option("--model")->required();
  command.get_option("--out")->required();
  command
      .add_option("--fp8-block", options.fp8_block, "The side of the blocks that share a scale; the model's, or 128")
      ->transform(at_least(1));
  command.add_option("--layout", options.layout, "Tensors for each layer, or stacked over like layers")
      ->check(CLI::IsMember({"per-layer", "scanned"}));
  command.add_option("--experts", options.experts, "A tensor for each expert, or one for all; by default as they came")
      ->check(CLI::IsMember({"separate", "stacked"}));
  command.add_flag("--no-merge", options.no_merge, "Writes only the adapter, as a PEFT folder")->excludes("--layout");
  command
      .add_option("--names", options.names,
                  "Names the adapter's tensors for transformers' text model or its multimodal one")
      ->check(CLI::IsMember({"text", "multimodal"}))
      ->needs("--no-merge");
}

void add_generate(CLI::App& command, GenerateCommand& options) {
  command.get_option("--model")->required();
  // CLI11 would read a prompt such as "{}" as a list if it filled the vector itself.
  CLI::Option* text =
      command
          .add_option("--prompt",
                      "A user's message, or text to continue if the model has no chat template; may be repeated")
          ->type_name("TEXT")
          ->take_all()
          ->each([&options](const std::string& prompt) { options.prompts.push_back(prompt); });
  CLI::Option* file =
      command.add_option("--prompts", options.prompts_file, "A JSON Lines file; each line has prompt, messages or ids")
          ->excludes(text);
  CLI::Option* system = command.add_option("--system", options.system, "A system message before each prompt");
  command.add_option("--prompt-ids", options.prompt_ids, "Token ids, such as 1,2,3")
      ->transform(at_least(0))
      ->delimiter(',')
      ->take_all()
      ->excludes(text, file, system);
  command.add_option("--batch", options.batch, "The most prompts that are decoded together, over all ranks")
      ->transform(at_least(1, 1e7));
  command.add_option("--max-tokens", options.max_tokens, "The most new tokens; by default 64, or 4096 for a reply")
      ->transform(at_least(0));
  command
      .add_option("--temperature", options.temperature,
                  "0 takes the likeliest token; by default the model's own, or 0.8")
      ->transform(at_least(0));
  command.add_option("--top-k", options.top_k, "Samples among so many of the likeliest tokens; 0 means all")
      ->transform(at_least(0));
  command.add_option("--top-p", options.top_p, "Samples among the likeliest tokens that reach this probability")
      ->transform(at_least(0, 1));
  command.add_option("--context", options.context, "The model sees at most so many of the latest tokens")
      ->transform(at_least(1));
  command.add_flag("--ignore-eos", options.ignore_eos, "Goes on after an end-of-sequence token");
}

void add_tokenize(CLI::App& command, TokenizeCommand& options) {
  command.add_option("--file,--data", options.files, "Text, JSON, CSV or Parquet, as files, folders, globs or -")
      ->required()
      ->take_all()
      ->default_str("");
  add_settings(command, options.reading.all());
  command.add_option("--out", options.out, "Writes the ids to this file for --data, instead of printing them");
}

void add_explain(CLI::App& command, ExplainCommand& options) {
  CLI::Option* operation = command.add_option(
      "operation", options.operation,
      "add, sub, mul, div, exp, einsum, sum, max, transpose, split, merge, concatenate, reshard or layout");
  command.add_option("operands", options.operands, "Their layouts, such as 'batch@data embed'")
      ->take_all()
      ->default_str("");
  command.add_option("--to", options.to, "The result's layout, for reshard, einsum and sum");
  command.add_option("--out", options.out, "The result's dimension names, for einsum and transpose");
  command.add_option("--over", options.over, "The dimensions that sum and max drop");
  command.add_option("--whole", options.whole, "The dimension that split cuts, or that merge makes");
  command.add_option("--parts", options.parts, "The dimensions that split makes, or that merge joins");
  command.add_option("--dim", options.dim, "The dimension along which to concatenate");
  command.add_option("--size", options.sizes, "An extent, as name=8")->allow_extra_args(false)->take_all();
  command.add_option("--rows", options.rows, "A JSON Lines file of questions")->excludes(operation);
  command.add_option("--mesh", options.mesh, "Axis sizes; by default 2 for each axis that the question names");
  command.add_flag("--json", options.json, "Prints each answer as a JSON object");
  command.callback([&options] { run_explain(options); });
}

/// Otherwise some file would get the number, and with it what is printed. Writing to the stand-in still fails.
void occupy_closed_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(number, F_GETFD) < 0 && ::open("/dev/null", O_RDONLY) < 0) return;
  }
}

/// `place` becomes that of this process once the device is known.
int run(int argc, char** argv, ProcessPlace& place) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then reported like a full disk.
  CLI::App app("Trains, evaluates and samples sharded language models.", "tessera");
  app.set_version_flag("--version", TESSERA_VERSION);
  app.option_defaults()->always_capture_default()->take_last();
  app.require_subcommand(1);

  const auto add_command = [&](const char* name, const char* purpose, auto& options, auto add_options,
                               auto run_command) {
    CLI::App& command = *app.add_subcommand(name, purpose);
    add_common(command, options.settings, options.json);
    add_options(command, options);
    command.callback([&options, &place, run_command] {
      place = options.settings.place();
      run_command(options);
    });
  };
  TrainCommand train;
  PlanCommand plan;
  EvalCommand eval;
  GenerateCommand generate;
  ConvertCommand convert;
  TokenizeCommand tokenize;
  add_command("train", "Trains or fine-tunes a model", train, add_train, run_train);
  add_command("plan", "Says what a training step would take, without running it", plan, add_plan, run_plan);
  add_command("eval", "Measures a model's loss", eval, add_eval, run_eval);
  add_command("generate", "Answers or continues prompts", generate, add_generate, run_generate);
  add_command("convert", "Writes a model or a checkpoint as a Hugging Face folder", convert, add_convert, run_convert);
  add_command("tokenize", "Turns text into token ids", tokenize, add_tokenize, run_tokenize);
  ExplainCommand explain;
  add_explain(*app.add_subcommand("explain", "Says what an operation does with layouts"), explain);

  const Arguments arguments = complete_arguments(app, {argv + 1, argv + argc});
  for (const std::string& text : arguments.notes) {
    if (place.index == 0) note(text);
  }
  try {
    app.parse(std::vector(arguments.words.rbegin(), arguments.words.rend()));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0 && !arguments.run_file.empty())
      note("with the options of " + arguments.run_file + ":");
    return app.exit(error) == 0 ? 0 : bad_input;
  }
  return 0;
}

}  // namespace
}  // namespace tessera::cli

int main(int argc, char** argv) {
  using namespace tessera;
  cli::occupy_closed_streams();
  ProcessPlace place = this_process();
  const auto fail = [&place](const char* message, int status) {
    // Processes nearly always fail together, and mpirun ends them all once one has left: so the first speaks alone.
    if (place.index > 0) std::this_thread::sleep_for(std::chrono::seconds(4));
    cli::report_error(message);
    if (place.count > 1) std::_Exit(status);  // An orderly exit would wait for the others.
    return status;
  };
  try {
    return cli::run(argc, argv, place);
  } catch (const InputError& error) {
    return fail(error.what(), cli::bad_input);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", cli::failed);
  } catch (const std::exception& error) {
    return fail(error.what(), cli::failed);
  }
}
