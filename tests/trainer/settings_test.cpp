// Settings, and what their declarations drive.

#include <map>
#include <set>

#include "trainer/tiny_settings.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

/// A value other than the default, from the declaration alone. So a new setting is tested without a line here.
AnySetting::Value unusual_value(const AnySetting& setting) {
  for (const std::string& choice : setting.info().choices) {
    if (choice != setting.text()) return setting.parse(choice);
  }
  const auto vary = [&]<class T>(const T& usual) -> AnySetting::Value {
    if constexpr (std::is_same_v<T, bool>) {
      return !usual;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(usual + 2);
    } else if constexpr (std::is_floating_point_v<T>) {
      return usual / 2 + 0.01;
    } else {
      FAIL("the test needs an example of " << setting.info().name);
      return usual;
    }
  };
  return std::visit(vary, setting.value());
}

std::map<std::string, std::string> lasting_texts(TrainSettings settings) {
  std::map<std::string, std::string> texts;
  for (const AnySetting* setting : settings.all()) {
    const OnResume treatment = setting->info().on_resume;
    if (treatment == OnResume::forgotten) continue;
    texts[std::string(setting->info().name)] =
        treatment == OnResume::copied ? std::to_string(setting->given()) : setting->text();
  }
  return texts;
}

}  // namespace

TEST_CASE("Every setting survives a resume") {
  const ScratchFolder folder;
  const std::string rows = folder.write("rows", R"({"body": "The first of two texts."}
{"body": "And this is the second."}
)");
  const std::map<std::string_view, std::string> examples{{"--data", rows},
                                                         {"--validation", rows},
                                                         {"--columns", "text=body"},
                                                         {"--format", "json"},
                                                         {"--seq", "8"},
                                                         {"--tokenizer", "bytes"},
                                                         {"--chat-template", "chatml"},
                                                         {"--mesh", "stage=2,data=2"},
                                                         {"--pipeline-cuts", "1,0,0,0,0,0,0,1"},
                                                         {"--quantization", "int8"},
                                                         {"--freeze", "norm"},
                                                         {"--metrics", folder / "metrics.jsonl"},
                                                         {"--tensorboard", folder / "events"}};
  // Two pairs of settings exclude each other, there may be no GPU, and DPO needs other data.
  const auto left_out =
      GENERATE(std::set<std::string_view>{"--device", "--objective", "--dpo-beta", "--raw", "--schedule"},
               std::set<std::string_view>{"--device", "--objective", "--dpo-beta", "--chat-template", "--final-lr"});
  TrainSettings first = tiny_settings();
  first.model = "deepseek3-nano";  // Only a model with prediction modules takes --mtp-weight.
  first.overrides = {"num_hidden_layers=2", "vocab_size=257", "num_nextn_predict_layers=1"};
  first.out = folder / "run";
  for (AnySetting* setting : first.all()) {
    const std::string_view name = setting->info().name;
    if (setting->info().on_resume == OnResume::forgotten || left_out.contains(name)) continue;
    setting->give(examples.contains(name) ? setting->parse(examples.at(name)) : unusual_value(*setting));
  }
  REQUIRE(ModelTrainer(first, {.hooks = {.after_step = stop_after(1)}}).run().interrupted());

  TrainSettings second, seen;
  second.out = folder / "run";
  second.resume = true;
  second.threads = 1;
  const auto look = [&](const RunState& run) {
    if (run.model.rank().is_first()) seen = run.settings;
  };
  CHECK_FALSE(ModelTrainer(second, {.hooks = {.on_start = look}}).run().interrupted());
  const auto resumed = lasting_texts(seen);
  for (const auto& [name, text] : lasting_texts(first)) {
    INFO(name);
    CHECK(resumed.at(name) == text);
  }
  CHECK(resumed.size() > 40);
}

TEST_CASE("Only the settings of one invocation are forgotten, and no name comes twice") {
  TrainSettings settings;
  std::set<std::string_view> names, forgotten;
  for (const AnySetting* setting : settings.all()) {
    CHECK(names.insert(setting->info().name).second);
    if (setting->info().on_resume == OnResume::forgotten) forgotten.insert(setting->info().name);
  }
  // A checkpoint's config and steps stand for --model, --pretrained, --set and --epochs, and its record of
  // an adapter for the options that describe one.
  CHECK(forgotten == std::set<std::string_view>{"--model", "--pretrained", "--set", "--epochs", "--threads",
                                                "--deadline", "--unordered-sums", "--trace", "--out", "--resume",
                                                "--overwrite", "--accept-changed", "--adapter", "--lora-rank",
                                                "--lora-alpha", "--lora-targets", "--lora-dropout"});
}

TEST_CASE("Settings are given by assignment, by name or by a run file, and a copy has its own") {
  const ScratchFolder folder;
  TrainSettings original;
  TrainSettings settings = original;
  settings.lr = 0.5;
  for (const char* option : {"--steps=1e3", "--zero1", "--no-think", "--data=a", "--data=b", "--set=x=2"})
    settings.set(option);
  settings.read(folder.write("run.json", R"({"lr": 2, "epochs": 3, "clip": 0, "mesh": {"data": 2}, "set": {"x": 1}})"));

  CHECK((*settings.lr == 0.5 && *settings.steps == 1000 && *settings.zero1 && !*settings.think));
  CHECK((*settings.clip == 0 && settings.clip.given() && *settings.mesh == "data=2" && !settings.epochs.has_value()));
  CHECK(settings.data.text() == "a b");
  CHECK(settings.overrides.text() == "x=1 x=2");
  for (const AnySetting* setting : original.all()) CHECK_FALSE(setting->given());

  CHECK_THROWS_WITH(settings.set("--step=3"), says("did you mean '--steps'"));
  CHECK_THROWS_WITH(settings.set("--steps=1.5"), says("not a whole number"));
  CHECK_THROWS_WITH(settings.set("--steps"), says("needs a value"));
  CHECK_THROWS_WITH(*original.lr, says("--lr has no value"));
}

TEST_CASE("A flag that a run file makes false is given as false, and clashes with nothing") {
  const ScratchFolder folder;
  const auto read = [&](const char* text) {
    TrainSettings settings;
    settings.read(folder.write("run.json", text));
    return settings;
  };
  const TrainSettings off = read(R"({"think": false, "zero1": false, "resume": false, "json": true})");
  CHECK((off.think.given() && !*off.think && off.zero1.given() && !*off.zero1 && !off.resume.given()));
  CHECK(*read(R"({"think": true, "no_think": false})").think);
  CHECK_FALSE(read(R"({"no_think": false})").think.given());
  CHECK_FALSE(read(R"({"raw": false, "chat_template": "chatml"})").raw.given());
}

TEST_CASE("Sizes and lists are spelled in the library as on the command line") {
  const ScratchFolder folder;
  TrainSettings settings;
  settings.set("--accept-changed=model,data");
  settings.read(folder.write("run.json", R"({"max_file_size": "1.5 GiB"})"));
  CHECK(*settings.accept_changed == std::vector<std::string>{"model", "data"});
  CHECK(*settings.max_file_size == std::int64_t{3} << 29);
  CHECK_THROWS_WITH(settings.set("--max-file-size=big"), says("is not a size"));

  for (const char* size : {"2000", "2e3", "2000B", "2k", "2 kb", "0.002MB"}) CHECK(parse_size(size) == 2000);
  for (const char* size : {"2KiB", "2ki"}) CHECK(parse_size(size) == 2048);
  for (const char* size : {"", "GB", "0", "-1GB", "0.5", "2x", "2iB", "2kbb", "2EB", "nan"}) CHECK(!parse_size(size));
}

TEST_CASE("A setting that is assigned another takes its value and keeps its own name") {
  TrainSettings settings;
  settings.lr = 0.5;
  settings.final_lr = settings.lr;
  settings.warmup = settings.batch;
  CHECK((settings.final_lr.info().name == "--final-lr" && *settings.final_lr == 0.5));
  CHECK((settings.warmup.given() && *settings.warmup == 8));

  settings = TrainSettings();
  CHECK((!settings.warmup.given() && !settings.lr.has_value()));
}

TEST_CASE("A trainer refuses the values that the program does") {
  const auto [option, message] = GENERATE(table<std::string, std::string>({{"--batch=0", "not a number from 1 to"},
                                                                           {"--lr=nan", "not a number from 0 to"},
                                                                           {"--dtype=half", "not one of float32"},
                                                                           {"--resume", "--resume requires --out"},
                                                                           {"--epochs=1", "excludes --steps"}}));
  TrainSettings settings = tiny_settings();
  settings.data = {"synthetic"};
  settings.steps = 1;
  settings.set(option);
  CHECK_THROWS_WITH(ModelTrainer(settings), says(message));
}
