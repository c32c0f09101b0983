#pragma once
// The command line, as values.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tessera/runtime/launch.hpp"
#include "tessera/text/chat.hpp"

namespace tessera::cli {

struct TextSettings {
  std::string tokenizer;
  std::string chat_template;
  bool raw = false;
  ChatOptions chat;
};

/// What every command that runs a model takes.
struct CommonOptions {
  std::string model;
  bool pretrained = false;
  std::vector<std::string> settings;
  TextSettings text;
  std::string mesh;
  std::string dtype = "float32";
  std::string shard_mode = "explicit";
  std::string device = "cpu";
  std::string quantization = "none";
  std::string dispatch = "all-to-all";
  int threads = 0;
  std::uint64_t seed = 0;
  double deadline = 600;
  bool unordered_sums = false;
  bool json = false;
  std::string run_file;
  std::set<std::string> given;  ///< The options that the command line names, such as "--lr".

  /// On a GPU, bfloat16 is the default.
  void choose_dtype_for(DeviceKind kind) {
    if (kind == DeviceKind::cuda && !given.contains("--dtype")) dtype = "bfloat16";
  }
  DeviceKind device_kind() const { return device == "cuda" ? DeviceKind::cuda : DeviceKind::cpu; }
  ProcessPlace place() const { return this_process(device_kind()); }
};

/// How the files of `--data` are read.
struct FileChoice {
  std::string columns;
  std::string format;
  std::optional<double> max_left_out;
};

struct DataChoice {
  std::vector<std::string> sources;
  std::int64_t batch = 8;
  std::optional<std::int64_t> length;
  std::optional<std::int32_t> document_end;
  bool no_pack = false;
  FileChoice reading;

  bool is_synthetic() const { return sources == std::vector<std::string>{"synthetic"}; }
};

struct ExportOptions {
  std::string out;
  std::string weights = "float32";
  std::int64_t max_file_bytes = std::int64_t{4} << 30;
  bool overwrite = false;
};

struct ConvertOptions {
  ExportOptions output;
  std::optional<std::int64_t> fp8_block;
  std::string layout = "per-layer";
  std::optional<std::string> experts;
};

struct EvalOptions {
  DataChoice data;
  std::string logits;
};

/// The positions in a row of flat data, unless the user chose.
inline constexpr std::int64_t default_training_length = 256;

struct TrainOptions {
  DataChoice data;
  // Unless they are given, `choose_defaults` sets the steps, the batch, the rate and the routers' balancing.
  std::int64_t steps = 0;
  std::optional<double> epochs;
  bool no_shuffle = false;
  std::int64_t accumulate = 1;
  bool zero1 = false;
  bool remat = false;
  std::vector<std::string> freeze;

  double rate = 0;
  std::string schedule = "cosine";
  std::optional<std::int64_t> warmup;
  std::optional<double> final_rate;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double weight_decay = 0.1;
  double clip = 1;

  // These act on routed experts, so a dense model has no use for them.
  bool batch_split = false;
  double aux_loss = 0;
  double router_bias_rate = 0;
  double mtp_weight = 0;

  std::string metrics;
  std::string trace;
  std::string tensorboard;
  std::vector<std::string> validation;
  std::optional<double> held_out;  ///< The share that `--validation` gives in place of files.
  std::optional<std::int64_t> validate_every;
  ExportOptions output;
  std::int64_t save_every = 0;
  std::optional<double> save_minutes;
  std::int64_t keep = 0;
  bool resume = false;
  std::vector<std::string> accept_changed;

  /// A run saves by the clock unless it is told when to save.
  double minutes_between_saves(bool told) const { return save_minutes.value_or(told || save_every > 0 ? 0 : 15); }
};

struct PlanOptions {
  TrainOptions train;
  std::optional<int> devices;
  bool exact = false;
  std::optional<std::int64_t> memory_bytes;
  std::optional<std::string> hardware;
  std::vector<std::string> draw;
};

struct GenerateOptions {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::int32_t> prompt_ids;
  std::optional<std::int64_t> max_tokens;
  std::optional<std::int64_t> context;
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  bool ignore_eos = false;
};

struct TokenizeOptions {
  std::vector<std::string> files;
  FileChoice reading;
  std::optional<std::string> out;
};

/// One question, or a file of them.
struct ExplainOptions {
  std::string operation;
  std::vector<std::string> operands;
  std::optional<std::string> to, out, over, whole, parts, dim;
  std::vector<std::string> sizes;
  std::string rows;
  std::string mesh;
  bool json = false;
};

void run_explain(const ExplainOptions& options);
void run_convert(const CommonOptions& common, const ConvertOptions& options);
void run_eval(const CommonOptions& common, const EvalOptions& options);
void run_train(const CommonOptions& common, const TrainOptions& options);
void run_plan(const CommonOptions& common, const PlanOptions& options);
void run_tokenize(const CommonOptions& common, const TokenizeOptions& options);
void run_generate(const CommonOptions& common, const GenerateOptions& options);

}  // namespace tessera::cli
