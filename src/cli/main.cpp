#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cctype>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <map>
#include <new>
#include <sstream>
#include <thread>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/options.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::cli {
namespace {

constexpr int failed = 1;
constexpr int bad_input = 2;

/// Unlike CLI11's own ranges, this refuses NaN, says its limits in few words, keeps 010 from being read as octal,
/// and lets 1e4 be an integer.
CLI::Validator at_least(double least, double most = 1e15) {
  const auto check = [least, most](std::string& text) -> std::string {
    while (text.size() > 1 && text[0] == '0' && std::isdigit(static_cast<unsigned char>(text[1])) != 0)
      text.erase(0, 1);
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) {
      if (value == std::trunc(value) && value < 0x1p53) text = std::to_string(static_cast<std::int64_t>(value));
      return "";
    }
    std::ostringstream message;
    message.precision(10);
    message << "'" << text << "' is not a number from " << least << " to " << most;
    return message.str();
  };
  return {check, ""};
}

/// Turns "79.6GiB" or "80 GB" into bytes. A bare number is refused, since "80" is seldom meant as bytes.
CLI::Validator byte_size() {
  const auto convert = [](std::string& text) -> std::string {
    const std::size_t unit_at = text.find_last_of("0123456789") + 1;
    const std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(text.substr(unit_at)));
    const std::map<std::string, double> units{{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                              {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                              {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
    double count = 0;
    const bool spelled = units.contains(unit) && CLI::detail::lexical_cast(text.substr(0, unit_at), count);
    const double bytes = spelled ? count * units.at(unit) : 0;
    const bool sensible = bytes >= 1 && bytes <= 0x1p60;
    if (!sensible) return "'" + text + "' is not a size with a unit, such as 80GiB or 141GB";
    text = std::to_string(static_cast<std::int64_t>(bytes));
    return "";
  };
  return {convert, ""};
}

void add_text(CLI::App& command, TextSettings& options) {
  command.add_option("--tokenizer", options.tokenizer,
                     "A tokenizer.json, a folder, a hub id or 'bytes', in place of the model's");
  CLI::Option* chosen = command.add_option("--chat-template", options.chat_template,
                                           "A Jinja file, or 'chatml', in place of the model's");
  command.add_flag("--raw", options.raw, "Takes prompts as they are, without a chat template")->excludes(chosen);
  command.add_flag("--special-tokens", options.chat.special_tokens,
                   "Reads spellings such as <|im_end|> as tokens, not as text");
  CLI::Option* think = command.add_flag_callback(
      "--think", [&options] { options.chat.thinking = true; }, "Tells the chat template to let the model reason first");
  command.add_flag_callback(
             "--no-think", [&options] { options.chat.thinking = false; }, "Tells it not to")
      ->excludes(think);
}

void add_common(CLI::App& command, CommonOptions& options) {
  command
      .add_option("--model", options.model,
                  "A hub id, a Hugging Face folder, a checkpoint, a folder with only config.json, or a preset")
      ->required();
  command.add_flag("--pretrained", options.pretrained, "Downloads a preset's published weights");
  command.add_option("--config", options.run_file, "A JSON file of options; those on the command line win");
  add_text(command, options.text);
  command.add_option("--set", options.settings, "Overrides a field of the config: key=value")
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--mesh", options.mesh, "Axis sizes, such as data=2,tensor=2; also fsdp, context and expert");
  command.add_option("--dtype", options.dtype, "The compute type; by default bfloat16 on GPUs")
      ->check(CLI::IsMember({"float32", "bfloat16"}));
  command.add_option("--shard-mode", options.shard_mode, "Whether layouts are checked in types or at run time")
      ->check(CLI::IsMember({"explicit", "auto"}));
  command.add_option("--device", options.device, "Where to compute")->check(CLI::IsMember({"cpu", "cuda"}));
  command.add_flag("--unordered-sums", options.unordered_sums,
                   "Lets NCCL and cuDNN choose the order of sums; runs may then not repeat");
  command.add_option("--quantization", options.quantization,
                     "A JSON file of rules, or a recipe for the layers' products: fp8_full, fp8_block, "
                     "fp8_delayed, fp8_weight_only, int8 or aqt_int8");
  command.add_option("--dispatch", options.dispatch, "How tokens reach their experts")
      ->check(CLI::IsMember({"all-to-all", "all-to-all-fp8", "gather"}));
  command.add_option("--threads", options.threads, "Compute threads of this process; 0 means all cores")
      ->transform(at_least(0, 4096));
  command.add_option("--seed", options.seed, "Of random weights, data order and sampling")
      ->transform(at_least(0, 0x1p64));
  command.add_option("--deadline", options.deadline, "Seconds that a rank waits for the others")
      ->transform(at_least(0.001, 1e9));
  command.add_flag("--json", options.json, "Prints the result as one JSON object on the last line");
  for (const std::string media : {"--image", "--video", "--audio"}) {
    const auto refuse = [media](const std::string& /*path*/) {
      throw InputError(media + ": multimodal input is not implemented; tessera runs only the language model, on text");
    };
    command.add_option_function<std::string>(media, refuse)->group("");
  }
}

void add_file_choice(CLI::App& command, FileChoice& options) {
  command.add_option("--columns", options.columns,
                     "Names the columns, as in prompt=question,completion=answer; also text, messages, input, system "
                     "and tools");
  command.add_option("--format", options.format, "What the files hold; by default their names and first lines decide")
      ->check(CLI::IsMember({"text", "json", "csv"}));
  command
      .add_option("--max-left-out", options.max_left_out,
                  "The share of examples that may be too long or have no reply; by default 0.25")
      ->transform(at_least(0, 1));
}

void add_data(CLI::App& command, DataChoice& options) {
  command
      .add_option("--data", options.sources,
                  "Text, JSON, CSV, Parquet or ids, as files, folders, globs or - for standard input; or 'synthetic'. "
                  "FILE:WEIGHT mixes several")
      ->required()
      ->take_all()
      ->default_str("");
  add_file_choice(command, options.reading);
  command.add_flag("--no-pack", options.no_pack, "Starts each document in a row of its own");
  command.add_option("--batch", options.batch, "Rows per step, over all ranks")->transform(at_least(1, 1e7));
  command.add_option("--seq", options.length, "Positions per row, for data that is not stored in rows")
      ->transform(at_least(1, 1e8));
  command
      .add_option("--document-end", options.document_end,
                  "The id that ends a document; no position sees an earlier document")
      ->transform(at_least(0));
}

void add_export(CLI::App& command, ExportOptions& options) {
  command.add_option("--out", options.out, "The folder to write the model to");
  command.add_option("--weights", options.weights, "The type of the written weights")
      ->check(CLI::IsMember({"float32", "bfloat16", "float16", "fp8"}));
  command.add_option("--max-file-size", options.max_file_bytes, "Larger weights are written as several files")
      ->transform(CLI::AsSizeValue(true))
      ->check(at_least(1));
}

void add_convert(CLI::App& command, ConvertOptions& options) {
  add_export(command, options.output);
  command.get_option("--out")->required();
  command.add_flag("--overwrite", options.output.overwrite, "Replaces the model that --out holds");
  command
      .add_option("--fp8-block", options.fp8_block, "The side of the blocks that share a scale; the model's, or 128")
      ->transform(at_least(1));
  command.add_option("--layout", options.layout, "Tensors for each layer, or stacked over like layers")
      ->check(CLI::IsMember({"per-layer", "scanned"}));
  command.add_option("--experts", options.experts, "A tensor for each expert, or one for all; by default as they came")
      ->check(CLI::IsMember({"separate", "stacked"}));
}

void add_checkpoints(CLI::App& command, TrainOptions& options) {
  CLI::Option* out = command.get_option("--out");
  command.add_option("--save-every", options.save_every, "Steps between checkpoints; 0 saves only at the end")
      ->transform(at_least(0))
      ->default_str("")
      ->needs(out);
  command
      .add_option("--save-minutes", options.save_minutes,
                  "Minutes between checkpoints, of which the last two are kept; 15 unless --save-every is given")
      ->transform(at_least(0))
      ->needs(out);
  command.add_option("--keep", options.keep, "Removes all but so many of the newest checkpoints; 0 keeps all")
      ->transform(at_least(0))
      ->needs(out);
  CLI::Option* resume =
      command.add_flag("--resume", options.resume, "Continues from the newest whole checkpoint in --out, if any")
          ->needs(out);
  command
      .add_flag("--overwrite", options.output.overwrite,
                "Replaces the model or the run that --out holds, once this one has finished")
      ->needs(out)
      ->excludes(resume);
  command.add_option("--accept-changed", options.accept_changed, "Resumes although this differs from the checkpoint's")
      ->delimiter(',')
      ->take_all()
      ->check(CLI::IsMember({"model", "data"}))
      ->needs(resume);
}

void add_eval(CLI::App& command, EvalOptions& options) {
  add_data(command, options.data);
  command.add_option("--logits", options.logits, "Writes all logits to this safetensors file");
}

void add_train(CLI::App& command, TrainOptions& options) {
  add_data(command, options.data);
  // A resumed run has its own.
  command.get_option("--model")->required(false);
  command.get_option("--data")->required(false);
  CLI::Option* steps =
      command
          .add_option("--steps", options.steps,
                      "Optimizer steps to reach; by default 100, but at most 3 passes from trained weights")
          ->transform(at_least(1, 1e11))
          ->default_str("");
  command.add_option("--epochs", options.epochs, "Passes over the data, in place of --steps")
      ->transform(at_least(1e-9, 1e6))
      ->excludes(steps);
  command.add_flag("--no-shuffle", options.no_shuffle, "Takes the rows in order");
  command.add_option("--accumulate", options.accumulate, "Microbatches per step")->transform(at_least(1));
  command.add_flag("--zero1", options.zero1, "Splits master weights and optimizer state over data");
  command.add_flag("--remat", options.remat, "Computes each layer again in the backward pass, to save memory");
  command
      .add_option("--freeze", options.freeze,
                  "Leaves parameters untrained if this regular expression is found in their names")
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--lr", options.rate, "The peak learning rate; by default 3e-4, or 2e-5 from trained weights")
      ->transform(at_least(0))
      ->default_str("");
  command.add_option("--schedule", options.schedule, "How the rate changes")
      ->check(CLI::IsMember({"constant", "cosine"}));
  command.add_option("--warmup", options.warmup, "Steps of linear warm-up; by default 5% for cosine")
      ->transform(at_least(0));
  command.add_option("--final-lr", options.final_rate, "Where cosine ends; by default a tenth of --lr")
      ->transform(at_least(0));
  command.add_option("--beta1", options.beta1, "AdamW's decay of the first moment");
  command.add_option("--beta2", options.beta2, "AdamW's decay of the second moment");
  command.add_option("--weight-decay", options.weight_decay, "On matrices and embeddings")->transform(at_least(0));
  command.add_option("--clip", options.clip, "The largest gradient norm; 0 turns clipping off")->transform(at_least(0));
  command
      .add_option(
          "--aux-loss", options.aux_loss,
          "The balance loss's weight; by default 0.01 for new softmax routers, and the config's for trained ones")
      ->transform(at_least(0))
      ->default_str("");
  command
      .add_option("--router-bias-rate", options.router_bias_rate,
                  "The step of the router's bias, which only DeepSeek-V3 has; by default 0.001, or 0 if it is trained")
      ->transform(at_least(0))
      ->default_str("");
  command.add_option("--mtp-weight", options.mtp_weight, "The weight of DeepSeek's multi-token prediction loss")
      ->transform(at_least(0));
  command.add_flag("--batch-split", options.batch_split, "Overlaps one half-batch's exchange with the other's compute");
  command.add_option("--trace", options.trace, "Writes a timeline of the first three steps, which Perfetto opens");
  command.add_option("--metrics", options.metrics, "Writes one JSON object per step to this file");
  command.add_option("--tensorboard", options.tensorboard, "Writes the metrics to this folder, for TensorBoard");
  CLI::Option* validation =
      command
          .add_option("--validation", options.validation,
                      "Data whose loss is measured and that is not trained on, or a share of --data, such as 0.05")
          ->take_all()
          ->default_str("");
  command
      .add_option("--validate-every", options.validate_every,
                  "Steps between validations; by default a tenth of --steps. 0 is only at the end")
      ->transform(at_least(0))
      ->needs(validation);
  add_export(command, options.output);
  add_checkpoints(command, options);
}

/// It takes a command line of `train` as it is, and writes nothing.
void add_plan(CLI::App& command, PlanOptions& options) {
  command.add_option("--devices", options.devices, "Ranks every mesh of so many that keeps the axes of --mesh")
      ->transform(at_least(1, 1 << 20));
  command.add_flag("--exact", options.exact, "Plans each of those in full, also in a long search");
  command.add_option("--memory", options.memory_bytes, "Of a device, such as 80GiB; by default the hardware's")
      ->transform(byte_size());
  command.add_option("--hardware", options.hardware,
                     "h100, h200, a100, cpu or a JSON file; by default as --device says");
  command.add_option("--draw", options.draw, "Draws how the tensor of this name lies on the mesh")
      ->allow_extra_args(false)
      ->take_all();
  add_train(command, options.train);
  command.get_option("--model")->required();
}

void add_generate(CLI::App& command, GenerateOptions& options) {
  CLI::Option* text = command.add_option("--prompt", options.prompt,
                                         "A user's message, or text to continue if the model has no chat template");
  command.add_option("--system", options.system, "A system message before it")->needs(text);
  command.add_option("--prompt-ids", options.prompt_ids, "Token ids, such as 1,2,3")
      ->transform(at_least(0))
      ->delimiter(',')
      ->take_all()
      ->excludes(text);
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

void add_tokenize(CLI::App& command, TokenizeOptions& options) {
  command.get_option("--model")->required(false);
  command.add_option("--file,--data", options.files, "Text, JSON, CSV or Parquet, as files, folders, globs or -")
      ->required()
      ->take_all()
      ->default_str("");
  add_file_choice(command, options.reading);
  command.add_option("--out", options.out, "Writes the ids to this file for --data, instead of printing them");
}

void add_explain(CLI::App& command, ExplainOptions& options) {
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

KnownOptions options_of(const CLI::App& command) {
  KnownOptions known;
  for (const CLI::Option* option : command.get_options()) {
    const bool repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
    KnownOption entry{option->get_items_expected_max() == 0 ? Takes::nothing
                      : repeats                             ? Takes::many_values
                                                            : Takes::one_value,
                      {}};
    for (const CLI::Option* rival : option->get_excludes()) entry.rivals.push_back(rival->get_name());
    for (const std::string& name : option->get_lnames()) entry.rivals.push_back("--" + name);
    for (const std::string& name : option->get_lnames()) known["--" + name] = entry;
  }
  return known;
}

/// The command, and then its arguments with those of its run file.
Arguments arguments_for(CLI::App& app, std::vector<std::string> words) {
  if (words.empty() || words[0].starts_with('-')) return {std::move(words), ""};
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (std::ranges::count(names, words[0]) == 0)
    throw InputError("'" + words[0] + "' is no command that --help lists" + detail::did_you_mean(words[0], names));
  Arguments arguments = complete_arguments({words.begin() + 1, words.end()}, options_of(*app.get_subcommand(words[0])));
  arguments.words.insert(arguments.words.begin(), words[0]);
  return arguments;
}

/// Otherwise some file would get the number, and with it what is printed. Writing to the stand-in fails as before.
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

  CommonOptions common;
  const auto add_command = [&](const char* name, const char* purpose, auto& options, auto add_options,
                               auto run_command) {
    CLI::App& command = *app.add_subcommand(name, purpose);
    add_common(command, common);
    add_options(command, options);
    command.callback([&command, &common, &options, &place, run_command] {
      for (const CLI::Option* option : command.parse_order()) common.given.insert(option->get_name());
      common.choose_dtype_for(common.device_kind());
      place = common.place();
      run_command(common, options);
    });
  };
  TrainOptions train;
  PlanOptions plan;
  EvalOptions eval;
  GenerateOptions generate;
  ConvertOptions convert;
  TokenizeOptions tokenize;
  add_command("train", "Trains a model with AdamW", train, add_train, run_train);
  add_command("plan", "Says what a training step would take, without running it", plan, add_plan, run_plan);
  add_command("eval", "Measures a model's loss", eval, add_eval, run_eval);
  add_command("generate", "Answers or continues a prompt", generate, add_generate, run_generate);
  add_command("convert", "Writes a model or a checkpoint as a Hugging Face folder", convert, add_convert, run_convert);
  add_command("tokenize", "Turns text into token ids", tokenize, add_tokenize, run_tokenize);
  ExplainOptions explain;
  add_explain(*app.add_subcommand("explain", "Says what an operation does with layouts"), explain);

  const Arguments arguments = arguments_for(app, {argv + 1, argv + argc});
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
