#pragma once
// The options of the `tessera` program, as values. docs/command-line.md describes them.
//
// Each is declared here and nowhere else. Their names are part of the checkpoint format.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/launch.hpp"
#include "tessera/train/setting.hpp"

namespace tessera {

/// Which model to open, and how to run it.
class ModelSettings {
  using enum OnResume;
  SettingList list_;

 public:
  ///@{
  /// The model and its tokenizer.
  Setting<std::string> model{
      list_,
      "",
      {"--model", "A hub id, a Hugging Face folder, a checkpoint, a folder with only config.json, or a preset",
       forgotten}};
  Setting<bool> pretrained{list_, false, {"--pretrained", "Downloads a preset's published weights", forgotten}};
  Setting<std::string> adapter{
      list_,
      "",
      {"--adapter", "A PEFT LoRA folder to apply; train goes on training it, and convert merges it", forgotten}};
  Setting<std::vector<std::string>> overrides{list_,
                                              {},
                                              {.name = "--set",
                                               .help = "Overrides a field of the config: key=value",
                                               .on_resume = forgotten,
                                               .syntax = SettingSyntax::repeated}};
  Setting<std::string> tokenizer{
      list_, "", {"--tokenizer", "A tokenizer.json, a folder, a hub id or 'bytes', in place of the model's", copied}};
  Setting<std::string> chat_template{
      list_, "", {"--chat-template", "A Jinja file, or 'chatml', in place of the model's", copied}};
  Setting<bool> raw{list_,
                    false,
                    {.name = "--raw",
                     .help = "Takes prompts as they are, without a chat template",
                     .on_resume = inherited,
                     .excludes = "--chat-template"}};
  Setting<bool> special_tokens{
      list_, false, {"--special-tokens", "Reads spellings such as <|im_end|> as tokens, not as text", inherited}};
  Setting<bool> think{list_,
                      {.name = "--think",
                       .help = "Tells the chat template to let the model reason first",
                       .on_resume = inherited,
                       .opposite = "--no-think"}};
  ///@}

  ///@{
  /// Where and in what precision it runs.
  Setting<std::string> mesh{
      list_, "", {"--mesh", "Axis sizes, such as data=2,tensor=2; also stage, fsdp, context and expert", inherited}};
  Setting<std::string> dtype{
      list_,
      "float32",
      {.name = "--dtype", .help = "The compute type; by default bfloat16 on GPUs", .choices = {"float32", "bfloat16"}}};
  Setting<std::string> shard_mode{list_,
                                  "explicit",
                                  {.name = "--shard-mode",
                                   .help = "Whether layouts are checked in types or at run time",
                                   .on_resume = inherited,
                                   .choices = {"explicit", "auto"}}};
  Setting<std::string> device{
      list_,
      "cpu",
      {.name = "--device", .help = "Where to compute", .on_resume = inherited, .choices = {"cpu", "cuda"}}};
  Setting<bool> unordered_sums{
      list_,
      false,
      {"--unordered-sums", "Lets NCCL and cuDNN choose the order of sums; runs may then not repeat", forgotten}};
  Setting<std::string> quantization{list_,
                                    "none",
                                    {"--quantization",
                                     "A JSON file of rules, or a recipe for the layers' GEMMs: fp8_full, fp8_block, "
                                     "fp8_delayed, fp8_weight_only, int8 or aqt_int8"}};
  Setting<std::string> dispatch{list_,
                                "all-to-all",
                                {.name = "--dispatch",
                                 .help = "How tokens reach their experts",
                                 .choices = {"all-to-all", "all-to-all-fp8", "gather"}}};
  Setting<std::int64_t> threads{
      list_, 0, {"--threads", "Compute threads of this process; 0 means all cores", forgotten, {{0, 4096}}}};
  Setting<std::uint64_t> seed{
      list_, 0, {"--seed", "Of random weights, data order and sampling", data_order, {{0, 0x1p64}}}};
  Setting<double> deadline{
      list_, 600, {"--deadline", "Seconds that a rank waits for the others", forgotten, {{0.001, 1e9}}}};
  ///@}

  /// The run file that these settings were read from, if any. No output may overwrite it.
  std::filesystem::path run_file;

  /// Each of the settings above.
  std::vector<AnySetting*> all() { return list_.all(); }
  /// The kind that `device` names.
  DeviceKind device_kind() const { return *device == "cuda" ? DeviceKind::cuda : DeviceKind::cpu; }
  /// This process among those of a launch on that device.
  ProcessPlace place() const { return this_process(device_kind()); }
  /// Makes bfloat16 the default `dtype` on a GPU.
  void choose_dtype_for(DeviceKind kind);
};

/// How files of text and of rows are read.
class FileSettings {
  using enum OnResume;
  SettingList list_;

 public:
  ///@{
  /// As in `TextOptions`.
  Setting<std::string> columns{list_,
                               "",
                               {"--columns",
                                "Names the columns, as in prompt=question,completion=answer; also text, messages, "
                                "input, system, tools, chosen and rejected",
                                inherited}};
  Setting<std::string> format{list_,
                              "",
                              {.name = "--format",
                               .help = "What the files hold; by default their names and first lines decide",
                               .on_resume = inherited,
                               .choices = {"text", "json", "csv"}}};
  Setting<double> max_left_out{list_,
                               {"--max-left-out",
                                "The share of examples that may be too long or have no reply; by default 0.25",
                                inherited,
                                {{0, 1}}}};
  ///@}

  /// Each of the settings above.
  std::vector<AnySetting*> all() { return list_.all(); }
};

/// Which data to read, and how it becomes rows.
class DataSettings : public FileSettings {
  using enum OnResume;
  SettingList list_;

 public:
  ///@{
  /// As in `DataSource` and `DataOptions`.
  Setting<std::vector<std::string>> data{
      list_,
      {},
      {"--data",
       "Text, JSON, CSV, Parquet or ids, as files, folders, globs or - for standard input; or 'synthetic'. "
       "FILE:WEIGHT mixes several",
       inherited}};
  Setting<bool> no_pack{list_, false, {"--no-pack", "Starts each document in a sequence of its own", inherited}};
  Setting<std::int64_t> seq{
      list_, {"--seq", "Tokens per sequence, for data that is not stored as sequences", inherited, {{1, 1e8}}}};
  Setting<std::int64_t> document_end{list_,
                                     {"--document-end",
                                      "The id that ends a document; no position sees an earlier document",
                                      data_order,
                                      {{0, INT32_MAX}}}};
  ///@}

  /// Each of the settings above, and those of the files.
  std::vector<AnySetting*> all();  // NOLINT(bugprone-derived-method-shadowing-base-method)
  /// Whether the data is random ids.
  bool is_synthetic() const { return *data == std::vector<std::string>{"synthetic"}; }
};

/// Where and how a model is written.
class ExportSettings {
  using enum OnResume;
  SettingList list_;

 public:
  ///@{
  /// The folder, and its weight files.
  Setting<std::string> out{list_, "", {"--out", "The folder to write the model to", forgotten}};
  Setting<std::string> weights{list_,
                               "float32",
                               {.name = "--weights",
                                .help = "The type of the written weights",
                                .choices = {"float32", "bfloat16", "float16", "fp8"}}};
  Setting<std::int64_t> max_file_size{list_,
                                      std::int64_t{4} << 30,
                                      {.name = "--max-file-size",
                                       .help = "Larger weights are written as several files",
                                       .range = {{1}},
                                       .syntax = SettingSyntax::size}};
  Setting<bool> overwrite{list_,
                          false,
                          {.name = "--overwrite",
                           .help = "Replaces the model or the run that --out holds, once the new one is complete",
                           .on_resume = forgotten,
                           .needs = "--out"}};
  ///@}

  /// Each of the settings above.
  std::vector<AnySetting*> all() { return list_.all(); }
};

/// All that `tessera train` takes. A setting without a default gets one from the model and the data.
class TrainSettings : public ModelSettings, public DataSettings, public ExportSettings {
  using enum OnResume;
  SettingList training_, saving_;

 public:
  ///@{
  /// The length of the run, and the shape of a step.
  Setting<std::int64_t> steps{training_,
                              {"--steps",
                               "Optimizer steps to reach; by default 100, but at most 3 passes from trained weights",
                               kept,
                               {{1, 1e11}}}};
  Setting<double> epochs{training_,
                         {.name = "--epochs",
                          .help = "Passes over the data, in place of --steps",
                          .on_resume = forgotten,
                          .range = {{1e-9, 1e6}},
                          .excludes = "--steps"}};
  Setting<std::int64_t> batch{
      training_, 8, {"--batch", "Sequences, or DPO's pairs, per step over all ranks", kept, {{1, 1e7}}}};
  Setting<bool> no_shuffle{training_, false, {"--no-shuffle", "Takes the sequences in order", data_order}};
  Setting<std::int64_t> accumulate{training_, 1, {"--accumulate", "Microbatches per step", inherited, {{1}}}};
  Setting<bool> zero1{training_, false, {"--zero1", "Splits master weights and optimizer state over data", inherited}};
  Setting<bool> remat{
      training_, false, {"--remat", "Computes each layer again in the backward pass, to save memory", inherited}};
  Setting<std::vector<std::string>> freeze{
      training_,
      {},
      {.name = "--freeze",
       .help = "Leaves parameters untrained if this regular expression is found in their names",
       .on_resume = inherited,
       .syntax = SettingSyntax::repeated}};
  ///@}

  ///@{
  /// A new adapter, which any of these asks for. They are those of `LoraOptions`. A checkpoint describes its own.
  Setting<std::int64_t> lora_rank{
      training_, {"--lora-rank", "Trains a LoRA adapter of this rank, and nothing else", forgotten, {{1, 65536}}}};
  Setting<double> lora_alpha{
      training_,
      {"--lora-alpha", "The adapter's scale times its rank; by default twice the rank", forgotten, {{1e-9, 1e9}}}};
  Setting<std::vector<std::string>> lora_targets{
      training_,
      {},
      {.name = "--lora-targets",
       .help = "The modules to adapt, such as q_proj,v_proj; by default all linear layers and experts",
       .on_resume = forgotten,
       .syntax = SettingSyntax::commas}};
  Setting<double> lora_dropout{
      training_, {"--lora-dropout", "The dropout on the adapter's input; by default none", forgotten, {{0, 0.99}}}};
  ///@}

  ///@{
  /// What the run minimises.
  Setting<std::string> objective{training_,
                                 "next-token",
                                 {.name = "--objective",
                                  .help = "DPO learns from records with a prompt, a chosen answer and a rejected one",
                                  .on_resume = inherited,
                                  .choices = {"next-token", "dpo"}}};
  Setting<double> dpo_beta{
      training_, 0.1, {"--dpo-beta", "A larger one keeps the model nearer to its reference", kept, {{1e-9, 1e6}}}};
  ///@}

  ///@{
  /// These act on a mesh with `stage`.
  Setting<std::string> pipeline_schedule{training_,
                                         "1f1b",
                                         {.name = "--pipeline-schedule",
                                          .help = "Interleaving gives each stage several chunks, and idles less",
                                          .on_resume = inherited,
                                          .choices = {"1f1b", "interleaved"}}};
  Setting<std::int64_t> pipeline_chunks{
      training_, 2, {"--pipeline-chunks", "Chunks on each stage, when interleaved", inherited, {{2, 1024}}}};
  Setting<std::string> pipeline_cuts{
      training_, "", {"--pipeline-cuts", "The layers in each chunk, such as 7,8,8,5; by default balanced", inherited}};
  ///@}

  ///@{
  /// The learning rate and the optimizer.
  Setting<double> lr{training_,
                     {"--lr", "The peak learning rate; by default 3e-4, and less for fine-tuning", kept, {{0}}}};
  Setting<std::string> schedule{
      training_, "cosine", {.name = "--schedule", .help = "How the rate changes", .choices = {"constant", "cosine"}}};
  Setting<std::int64_t> warmup{training_,
                               {"--warmup", "Steps of linear warm-up; by default 5% for cosine", kept, {{0}}}};
  Setting<double> final_lr{training_, {"--final-lr", "Where cosine ends; by default a tenth of --lr", kept, {{0}}}};
  Setting<std::string> optimizer{training_,
                                 "adamw",
                                 {.name = "--optimizer",
                                  .help = "Muon takes linear layers and experts, and leaves the rest to AdamW",
                                  .choices = {"adamw", "muon"}}};
  Setting<std::string> optimizer_state{training_,
                                       "float32",
                                       {.name = "--optimizer-state",
                                        .help = "The type of the moments; bfloat16 halves their memory",
                                        .choices = {"float32", "bfloat16"}}};
  Setting<double> beta1{training_, 0.9, {"--beta1", "AdamW's decay of the first moment"}};
  Setting<double> beta2{training_, 0.95, {"--beta2", "AdamW's decay of the second moment"}};
  Setting<double> weight_decay{training_, 0.1, {"--weight-decay", "On matrices and embeddings", kept, {{0}}}};
  Setting<double> clip{training_, 1, {"--clip", "The largest gradient norm; 0 turns clipping off", kept, {{0}}}};
  ///@}

  ///@{
  /// These act on routed experts, so a dense model has no use for them.
  Setting<double> aux_loss{
      training_,
      {"--aux-loss",
       "The load-balancing loss's weight; by default 0.01 for new softmax routers, and the config's for trained ones",
       kept,
       {{0}}}};
  Setting<double> router_bias_rate{
      training_,
      {"--router-bias-rate",
       "The step of the router's bias, which only DeepSeek-V3 has; by default 0.001, or 0 if it is trained",
       kept,
       {{0}}}};
  Setting<double> mtp_weight{
      training_, 0, {"--mtp-weight", "The weight of DeepSeek's multi-token prediction loss", kept, {{0}}}};
  Setting<bool> batch_split{
      training_, false, {"--batch-split", "Overlaps one half-batch's exchange with the other's compute", inherited}};
  ///@}

  ///@{
  /// Logs and validation.
  Setting<std::string> trace{
      training_, "", {"--trace", "Writes a timeline of the first three steps, which Perfetto opens", forgotten}};
  Setting<std::string> metrics{training_, "", {"--metrics", "Writes one JSON object per step to this file", inherited}};
  Setting<std::string> tensorboard{
      training_, "", {"--tensorboard", "Writes the metrics to this folder, for TensorBoard", inherited}};
  Setting<std::vector<std::string>> validation{
      training_,
      {},
      {"--validation", "Data whose loss is measured and that is not trained on, or a share of --data, such as 0.05",
       inherited}};
  Setting<std::int64_t> validate_every{
      training_,
      {.name = "--validate-every",
       .help = "Steps between validations; by default a tenth of --steps. 0 is only at the end",
       .on_resume = inherited,
       .range = {{0}},
       .needs = "--validation"}};
  ///@}

  ///@{
  /// Checkpoints.
  Setting<std::int64_t> save_every{saving_,
                                   0,
                                   {.name = "--save-every",
                                    .help = "Steps between checkpoints; 0 saves only at the end",
                                    .range = {{0}},
                                    .needs = "--out"}};
  Setting<double> save_minutes{
      saving_,
      {.name = "--save-minutes",
       .help = "Minutes between checkpoints, of which the last two are kept; 15 unless --save-every is given",
       .range = {{0}},
       .needs = "--out"}};
  Setting<std::int64_t> keep{saving_,
                             0,
                             {.name = "--keep",
                              .help = "Removes all but so many of the newest checkpoints; 0 keeps all",
                              .range = {{0}},
                              .needs = "--out"}};
  Setting<bool> no_export{saving_,
                          false,
                          {.name = "--no-export",
                           .help = "Writes only checkpoints, which convert can export later",
                           .on_resume = inherited,
                           .needs = "--out",
                           .excludes = "--overwrite"}};
  Setting<bool> resume{saving_,
                       false,
                       {.name = "--resume",
                        .help = "Continues from the newest whole checkpoint in --out, if any",
                        .on_resume = forgotten,
                        .needs = "--out",
                        .excludes = "--overwrite"}};
  Setting<std::vector<std::string>> accept_changed{saving_,
                                                   {},
                                                   {.name = "--accept-changed",
                                                    .help = "Resumes although this differs from the checkpoint's",
                                                    .on_resume = forgotten,
                                                    .choices = {"model", "data"},
                                                    .syntax = SettingSyntax::commas,
                                                    .needs = "--resume"}};
  ///@}

  /// All defaults.
  TrainSettings();

  /// Each of the settings above, and those of the model, the data and the export.
  std::vector<AnySetting*> all();  // NOLINT(bugprone-derived-method-shadowing-base-method)
  /// Gives one setting, as in "--lr=1e-4" or "--resume". Each call adds to a list. Throws `InputError` for an unknown
  /// name or a value of the wrong type.
  void set(std::string_view option);
  /// Gives the settings of a JSON run file, as `--config` does. Those that have been given already win.
  void read(const std::filesystem::path& file);
};

}  // namespace tessera
