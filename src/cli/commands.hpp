#pragma once
// The commands, and the options that each has besides the library's settings.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tessera/generate/generate.hpp"
#include "tessera/train/settings.hpp"

namespace tessera::cli {

struct TrainCommand {
  TrainSettings settings;
  bool json = false;
};

struct PlanCommand : TrainCommand {
  std::optional<int> devices;
  bool exact = false;
  std::optional<std::int64_t> memory_bytes;
  std::optional<std::string> hardware;
  std::vector<std::string> draw;
};

/// What the commands that do not train have in common.
struct ModelCommand {
  ModelSettings settings;
  bool json = false;
};

struct EvalCommand : ModelCommand {
  DataSettings data;
  std::int64_t batch = 8;
  std::string logits;
};

struct ConvertCommand : ModelCommand {
  ExportSettings output;
  std::optional<std::int64_t> fp8_block;
  std::string layout = "per-layer";
  std::optional<std::string> experts;
  bool no_merge = false;
  std::optional<std::string> names;
};

struct GenerateCommand : ModelCommand {
  std::vector<std::string> prompts;
  std::optional<std::string> prompts_file;
  std::optional<std::string> system;
  std::vector<std::int32_t> prompt_ids;
  std::int64_t batch = default_generate_batch;
  std::optional<std::int64_t> max_tokens;
  std::optional<std::int64_t> context;
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  bool ignore_eos = false;
};

struct TokenizeCommand : ModelCommand {
  std::vector<std::string> files;
  FileSettings reading;
  std::optional<std::string> out;
};

/// One question, or a file of them.
struct ExplainCommand {
  std::string operation;
  std::vector<std::string> operands;
  std::optional<std::string> to, out, over, whole, parts, dim;
  std::vector<std::string> sizes;
  std::string rows;
  std::string mesh;
  bool json = false;
};

void run_train(const TrainCommand& command);
void run_plan(const PlanCommand& command);
void run_eval(const EvalCommand& command);
void run_convert(const ConvertCommand& command);
void run_generate(const GenerateCommand& command);
void run_tokenize(const TokenizeCommand& command);
void run_explain(const ExplainCommand& command);

}  // namespace tessera::cli
