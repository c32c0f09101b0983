// What a rank and a job read of the data.

#include <cstdlib>
#include <fstream>
#include <future>
#include <random>

#include "data/mounts.hpp"
#include "formats/file.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/data/preference_data.hpp"
#include "text/rows_of.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// What `work` makes this process read, from the disk or its cache.
std::int64_t bytes_read_by(const std::function<void()>& work) {
  const auto so_far = [] {
    std::string name;
    std::int64_t bytes = 0;
    REQUIRE(std::ifstream("/proc/self/io") >> name >> bytes);
    return bytes;
  };
  const std::int64_t before = so_far();
  work();
  return so_far() - before;
}

/// Documents as lines of JSON or of plain text.
std::string random_documents(std::size_t bytes, std::size_t longest, bool as_json = true) {
  std::mt19937 random(1);
  std::string lines;
  while (lines.size() < bytes) {
    std::string text(2 + random() % longest, ' ');
    for (char& letter : text) letter = "the rain in spain"[random() % 17];
    lines += as_json ? R"({"text": "a)" + text + "\"}\n" : text + '\n';
  }
  return lines;
}

TEST_CASE("A rank's reads for a step do not grow with the ranks") {
  const ScratchFolder folder;
  write_tokens({folder.write("text.txt", std::string(1 << 17, 'a'))}, {}, folder / "ids.npy");
  const std::string pair = R"({"prompt": ")" + std::string(200, 'p') +
                           R"(", "chosen": "yes", "rejected": "no!"})"
                           "\n";
  std::string pairs;
  for (int i = 0; i < 2000; ++i) pairs += pair;
  // The model is dense, so asking for the batch split changes nothing.
  const auto [is_dpo, each, batch_split] =
      GENERATE(table<bool, int, bool>({{false, 2, false}, {true, 2, false}, {true, 1, true}}));
  CAPTURE(is_dpo, each, batch_split);
  const fs::path data = is_dpo ? folder.write("pairs.jsonl", pairs) : folder / "ids.npy";
  const auto read_by_each = [&](std::int64_t ranks) {
    const auto read_in = [&](std::int64_t steps) {
      TrainSettings settings = tiny_settings();
      settings.data = {data};
      if (is_dpo) settings.objective = "dpo";
      settings.no_shuffle = is_dpo;  // The last pairs stay in memory.
      settings.mesh = "data=" + std::to_string(ranks);
      settings.batch = each * ranks;
      settings.batch_split = batch_split;
      settings.seq = 256;
      settings.steps = steps;
      const ModelTrainer trainer(settings);
      return bytes_read_by([&] { trainer.run(); });
    };
    return static_cast<double>(read_in(3) - read_in(1)) / static_cast<double>(2 * ranks);
  };
  const double own_rows = each * (is_dpo ? 2 * 204 * 8 : 257 * 4);  // A pair's ids and marks are read apart.
  CHECK(std::abs(read_by_each(2) / own_rows - 1) < 0.1);
  CHECK(std::abs(read_by_each(16) / own_rows - 1) < 0.1);
}

TEST_CASE("Own rows give one rank's losses, however unevenly a batch is cut") {
  const ScratchFolder folder;
  const fs::path data = folder.write("rows.jsonl", random_documents(4000, 30));
  const auto [mesh, batch, microbatches] = GENERATE(table<const char*, int, int>(
      {{"data=4", 8, 2}, {"data=4", 7, 3}, {"data=2,fsdp=2", 3, 1}, {"data=3,context=2", 5, 5}}));
  CAPTURE(mesh, batch, microbatches);
  const auto losses = [&](const char* on) {
    TrainSettings settings = tiny_settings();
    settings.data = settings.validation = std::vector<std::string>{data};
    settings.mesh = on;
    settings.batch = batch;
    settings.accumulate = microbatches;
    settings.seq = 24;
    settings.steps = 3;
    const TrainResult result = ModelTrainer(settings).run();
    return std::vector{static_cast<float>(result.loss), static_cast<float>(result.validation_loss.value())};
  };
  CHECK(largest_error(losses(mesh), losses("data=1")) < 1e-5);
}

TEST_CASE("Opening tokenized data reads its header") {
  const ScratchFolder folder;
  const fs::path text = folder.write("text.txt", random_documents(1'100'000, 300, false));
  const fs::path file = folder / GENERATE("ids.tokens", "ids.npy");
  write_tokens({text}, {}, file);
  const DataOptions options{.vocabulary = 256};
  std::uint64_t fingerprint = 0;
  const auto open = [&] { fingerprint = TokenData::open(file, options).fingerprint(); };
  CHECK(bytes_read_by(open) < 300'000);
  CHECK(fingerprint == TokenData::open(text, options).fingerprint());
  CHECK_THROWS_WITH(TokenData::open(file, {.vocabulary = 100}), says("outside the vocabulary of 100"));
  CHECK_THROWS_WITH(TokenData::open(file, {.vocabulary = 256, .media = MediaMarks{'r', 'a'}}), says("image"));
  if (file.extension() != ".npy") return;

  // A file from elsewhere, or one that has changed, is read once.
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(-4, std::ios::end).put('z');
  fs::last_write_time(file, fs::last_write_time(file) + std::chrono::seconds(1));
  const std::uint64_t before = fingerprint;
  CHECK(bytes_read_by(open) > 4'000'000);
  CHECK(fingerprint != before);
  CHECK(bytes_read_by(open) < 300'000);
  folder.write(".ids.npy.survey", "1 2 3 4 5 6 7");
  CHECK(bytes_read_by(open) > 4'000'000);
}

TEST_CASE("Those who share a folder tokenize a text once, and leave nothing") {
  const ScratchFolder folder, shared;
  const fs::path text = folder.write("rows.jsonl", random_documents(1'100'000, 300));
  std::atomic<int> tokenizings = 0;
  DataOptions options = with_tokenizer(64);
  options.text.on_progress = [&](std::int64_t done, std::int64_t total) { tokenizings += done == total ? 1 : 0; };
  const TokenData own = TokenData::open(text, options);
  REQUIRE(tokenizings.exchange(0) == 1);

  options.shared_folder = shared.path();
  std::vector<std::future<TokenData>> opening(3);
  for (auto& one : opening) one = std::async(std::launch::async, [&] { return TokenData::open(text, options); });
  std::vector<TokenData> opened;
  opened.reserve(opening.size());
  for (auto& one : opening) opened.push_back(one.get());
  CHECK(tokenizings == 1);
  for (const TokenData& data : opened) {
    CHECK(data.fingerprint() == own.fingerprint());
    CHECK(data.batch(100, 3).inputs == own.batch(100, 3).inputs);
  }
  opened.clear();
  CHECK(fs::is_empty(shared.path()));
}

/// Prompts with replies, of over a million bytes, of which a few do not fit a row of 400.
std::string random_examples() {
  std::mt19937 random(2);
  std::string lines;
  while (lines.size() < 1'500'000) {
    std::string reply(random() % 50 == 0 ? 500 : 20 + random() % 300, ' ');
    for (char& letter : reply) letter = "the rain in spain"[random() % 17];
    lines += R"({"prompt": "why?", "completion": "a)" + reply + "\"}\n";
  }
  return lines;
}

DataOptions for_processes(int processes) { return {.vocabulary = 256, .length = 400, .processes = processes}; }

void check_same(const DataSplit& found, const DataSplit& expected) {
  for (const auto side : {&DataSplit::training, &DataSplit::validation}) {
    const TokenData &a = found.*side, &b = expected.*side;
    CHECK(a.fingerprint() == b.fingerprint());
    CHECK((everything(a).inputs == everything(b).inputs && everything(a).targets == everything(b).targets));
  }
  CHECK(found.training.counts().too_long.count == expected.training.counts().too_long.count);
}

std::vector<fs::path> hidden_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.filename().string().starts_with('.')) files.push_back(file);
  }
  return files;
}

/// Moves the user's cache for as long as it lives.
class CacheHome {
 public:
  explicit CacheHome(const fs::path& folder) {
    if (const char* value = std::getenv(name)) before_ = value;
    setenv(name, folder.c_str(), 1);
  }
  ~CacheHome() { before_ ? setenv(name, before_->c_str(), 1) : unsetenv(name); }

 private:
  static constexpr const char* name = "XDG_CACHE_HOME";
  std::optional<std::string> before_;
};

TEST_CASE("One process of a job tokenizes, packs and splits chats, in files that are private and soon gone") {
  const ScratchFolder folder, home;
  const CacheHome cache(home.path());
  // Nothing may be written in the hub's cache, even by root.
  const bool is_writable = GENERATE(true, false);
  const fs::path data = is_writable ? folder.path() : folder / "datasets--chats/snapshots";
  fs::create_directories(data);
  const fs::path text = data / "chats.jsonl", shared = is_writable ? data : home / "tessera";
  std::ofstream(text) << random_examples();
  const DataSplit alone = TokenData::open(text, for_processes(1)).split(0.1);
  REQUIRE(alone.training.counts().too_long.count > 0);

  std::vector<DataSplit> job;
  const auto join = [&] { job.push_back(TokenData::open(text, for_processes(3)).split(0.1)); };
  CHECK(bytes_read_by(join) > 1'500'000);
  CHECK(bytes_read_by(join) < 300'000);
  CHECK_FALSE(hidden_in(shared).empty());
  for (const fs::path& file : hidden_in(shared))
    CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(bytes_read_by(join) < 300'000);
  CHECK(hidden_in(shared).empty());
  for (const DataSplit& split : job) check_same(split, alone);
  CHECK(job.back().training.counts().too_long.instance == alone.training.counts().too_long.instance);

  join();  // The others of this job never come.
  job.clear();
  CHECK(hidden_in(shared).empty());
}

TEST_CASE("A run or an evaluation of several processes shares its text without an output folder") {
  const ScratchFolder folder;
  TrainSettings settings = tiny_settings();
  settings.data = {folder.write("chats.jsonl", random_examples())};
  settings.tokenizer = "bytes";
  settings.validation = {"0.1"};
  settings.mesh = "data=3";
  setenv("OMPI_COMM_WORLD_RANK", "1", 1);
  setenv("OMPI_COMM_WORLD_SIZE", "3", 1);
  CHECK_NOTHROW([&] {
    const ModelTrainer first(settings);
    CHECK(bytes_read_by([&] { const ModelTrainer second(settings); }) < 300'000);
    CHECK(bytes_read_by([&] { ModelSource(settings).open_data(settings); }) < 300'000);
  }());
  unsetenv("OMPI_COMM_WORLD_RANK");
  unsetenv("OMPI_COMM_WORLD_SIZE");
  CHECK(hidden_in(folder.path()).empty());
}

TEST_CASE("A job removes what a killed one left, and uses no file that others can read") {
  const ScratchFolder folder, home, aside;
  const CacheHome cache(home.path());
  const fs::path text = folder.write("rows.jsonl", random_documents(1'300'000, 300));
  fs::path name;
  {
    const TokenData data = TokenData::open(text, for_processes(2));
    name = hidden_in(folder.path()).at(0);
    fs::copy_file(name, aside / "left");
    fs::copy_file(name, folder / ".tokenized-0-0123456789abcdef");
    TokenData::open(folder.write("more.jsonl", random_documents(1'200'000, 200)), for_processes(2));
    CHECK(hidden_in(folder.path()) == std::vector{name});
  }
  fs::copy_file(aside / "left", name);
  fs::permissions(name, fs::perms::others_read, fs::perm_options::add);
  const TokenData data = TokenData::open(text, for_processes(2));
  CHECK(hidden_in(home / "tessera").size() == 1);
}

TEST_CASE("A job removes no hidden file that is merely named like its own") {
  const ScratchFolder folder;
  const fs::path text = folder.write("chats.jsonl", random_examples()), file = folder / "tokenized-chats.tokens";
  write_tokens({text}, {}, file);
  TokenData::open(file, for_processes(1));
  fs::permissions(folder.write(".tokenized-2024-01", "notes"), fs::perms::owner_read | fs::perms::owner_write);
  const std::size_t before = hidden_in(folder.path()).size();
  REQUIRE(before > 1);
  TokenData::open(text, for_processes(2));
  CHECK(hidden_in(folder.path()).size() == before);
}

TEST_CASE("One process of a job tokenizes preference pairs, and those with other options get their own") {
  const ScratchFolder folder, shared;
  const auto pairs_of = [](int count, std::uint32_t seed) {
    std::mt19937 random(seed);
    std::string lines;
    for (int i = 0; i < count; ++i) {
      const std::string good(i % 50 == 0 ? 500 : 1 + random() % 300, 'g'), bad(i == 7 ? 0 : 1 + random() % 300, 'b');
      lines += R"({"prompt": "why?", "chosen": ")";
      lines.append(good).append(R"(", "rejected": ")").append(bad).append("\"}\n");
    }
    return lines;
  };
  const std::vector sources{DataSource::parse(folder.write("a.jsonl", pairs_of(3000, 1)).string() + ":1"),
                            DataSource::parse(folder.write("b.jsonl", pairs_of(1000, 2)).string() + ":2")};
  DataOptions options = for_processes(1);
  const PreferenceData alone = PreferenceData::open_all(sources, options);
  options.processes = 8;
  options.shared_folder = shared.path();
  {
    const PreferenceData first = PreferenceData::open_all(sources, options).split(0.1).first;
    std::optional<PreferenceData> second;
    CHECK(bytes_read_by([&] { second = PreferenceData::open_all(sources, options); }) < 500'000);
    CHECK(second.value().fingerprint() == alone.fingerprint());
    CHECK(second.value().training_batch(5, 400, 1).targets == alone.training_batch(5, 400, 1).targets);
    CHECK(second.value().counts().too_long.count == 80);
    CHECK(second.value().counts().without_reply.count == 2);
    CHECK(second.value().is_text());
    CHECK(first.fingerprint() == alone.split(0.1).first.fingerprint());

    DataOptions longer = options, swapped = options;
    longer.length = 600;
    swapped.text.columns = Columns::parse("prompt=prompt,chosen=rejected,rejected=chosen");
    CHECK(PreferenceData::open_all(sources, longer).pairs() == alone.pairs() + 80);
    options.text.columns = Columns::parse("prompt=prompt,chosen=chosen,rejected=rejected");
    const PreferenceData named = PreferenceData::open_all(sources, options);
    CHECK(PreferenceData::open_all(sources, swapped).fingerprint() != named.fingerprint());
  }
  CHECK(fs::is_empty(shared.path()));
}

TEST_CASE("A job shares pairs of ids without a tokenizer") {
  const ScratchFolder folder;
  std::string lines;
  for (int i = 0; i < 20'000; ++i)
    lines += R"({"prompt_ids": [1, 2], "chosen_ids": [3], "rejected_ids": [4]})"
             "\n";
  DataOptions options = for_processes(2);
  options.text.tokenizer = []() -> Tokenizer { throw InputError("there is no tokenizer"); };
  CHECK(PreferenceData::open_all({DataSource::parse(folder.write("ids.jsonl", lines))}, options).pairs() == 20'000);
}

TEST_CASE("Two jobs share no ids if their tokenizers have only the vocabulary in common") {
  const ScratchFolder folder, other;
  const fs::path text = folder.write("rows.jsonl", random_documents(1'100'000, 300));
  Json rules = Json::read("data/text/tokenizer.json");
  const bool ends_otherwise = GENERATE(true, false);  // As an instruct model does, beside its base.
  if (!ends_otherwise) {
    Json model = rules["model"];
    model.set("merges", Json::parse("[]", ""));
    rules.set("model", model);
  }
  other.write("tokenizer_config.json",
              ends_otherwise ? R"({"eos_token": "<|im_end|>"})" : R"({"eos_token": "<|endoftext|>"})");
  other.write("tokenizer.json", ends_otherwise ? detail::read_file("data/text/tokenizer.json") : rules.dump());
  Tokenizer tokenizer = Tokenizer::read(other.path());
  REQUIRE(tokenizer.fingerprint() == small_tokenizer().fingerprint());

  DataOptions options = with_tokenizer(64);
  options.processes = 2;
  const TokenData first = TokenData::open(text, options);
  options.text.tokenizer = [&] { return tokenizer; };
  CHECK(TokenData::open(text, options).fingerprint() != first.fingerprint());
}

TEST_CASE("Two jobs share no ids if their texts have only the name, size and time in common") {
  const ScratchFolder one, two, shared;
  const fs::path first = one.write("a.txt", std::string(1 << 20, 'a'));
  fs::last_write_time(two.write("a.txt", std::string(1 << 20, 'b')), fs::last_write_time(first));
  const auto open_in = [&](const ScratchFolder& folder) {
    const fs::path before = fs::current_path();
    fs::current_path(folder.path());
    TokenData data = TokenData::open("a.txt", {.vocabulary = 256, .shared_folder = shared.path()});
    fs::current_path(before);
    return data;
  };
  const TokenData of_one = open_in(one);
  CHECK(open_in(two).fingerprint() != of_one.fingerprint());
}

TEST_CASE("File systems whose locks stay on one host are told by their mounts") {
  const auto is_local = [](const std::string& mount) {
    return detail::mount_has_local_locks("36 25 0:53 / /data rw,relatime shared:1 - " + mount);
  };
  CHECK(is_local("nfs nas:/data rw,vers=3,hard,nolock,proto=tcp,local_lock=all"));
  CHECK(is_local("lustre 10.0.0.1@tcp:/fs rw,localflock"));
  CHECK(is_local("beegfs beegfs_nodev rw"));
  CHECK(is_local("fuse.sshfs me@nas:/data rw,user_id=0"));
  CHECK_FALSE(is_local("nfs4 nas:/nolock rw,vers=4.2,hard,local_lock=none"));
  CHECK_FALSE(is_local("lustre 10.0.0.1@tcp:/fs rw,flock"));
  CHECK_FALSE(is_local("ext4 /dev/sda1 rw"));
}

TEST_CASE("Every process of a job is told of a fault in the text, and nothing stays") {
  const ScratchFolder folder;
  const fs::path text = folder.write("rows.jsonl", random_documents(1'100'000, 300) + "{\"text\": 5}\n");
  std::vector<std::future<TokenData>> opening(3);
  for (auto& one : opening)
    one = std::async(std::launch::async, [&] { return TokenData::open(text, for_processes(3)); });
  for (auto& one : opening) CHECK_THROWS_WITH(one.get(), says("rows.jsonl: line"));
  CHECK(hidden_in(folder.path()).empty());
}

TEST_CASE("Tokenized chats and their held-out share are scanned once for all runs") {
  const ScratchFolder folder;
  const fs::path text = folder.write("chats.jsonl", random_examples()), file = folder / "chats.tokens";
  write_tokens({text}, {}, file);
  const auto split = [](const fs::path& path, double share, std::int64_t length = 400, bool pack = true) {
    return TokenData::open(path, {.vocabulary = 256, .length = length, .pack = pack}).split(share);
  };
  const auto open = [&] { split(file, 0.1); };
  CHECK(bytes_read_by(open) > 4'000'000);
  CHECK(bytes_read_by(open) < 400'000);
  check_same(split(file, 0.1), split(text, 0.1));
  const std::vector<fs::path> indices = hidden_in(folder.path());
  check_same(split(file, 0.2), split(text, 0.2));
  check_same(split(file, 0.1, 600), split(text, 0.1, 600));
  check_same(split(file, 0.1, 400, false), split(text, 0.1, 400, false));

  for (const fs::path& index : indices) fs::resize_file(index, fs::file_size(index) - 4);
  check_same(split(file, 0.1), split(text, 0.1));
  CHECK(bytes_read_by(open) < 400'000);

  fs::last_write_time(file, fs::last_write_time(file) + std::chrono::seconds(1));
  CHECK(bytes_read_by(open) > 4'000'000);
  CHECK(hidden_in(folder.path()).size() == indices.size());
}

TEST_CASE("Text that is tokenized on several threads keeps its order, and its first fault") {
  const ScratchFolder folder;
  const std::string lines = random_documents(600'000, 100), prose = random_documents(600'000, 100, false);
  Ids found;
  tokenize_files({folder.write("long.txt", prose)}, with_tokenizer().text,
                 [&](std::span<const std::int32_t> ids) { found.insert(found.end(), ids.begin(), ids.end()); });
  const Ids expected = small_tokenizer().encode(prose);
  CHECK(std::ranges::mismatch(expected, found).in1 == expected.end());

  const std::string faults = "{\"text\": 5}\n" + lines + "{\n";
  CHECK_THROWS_WITH(TokenData::open(folder.write("rows.jsonl", lines + faults), with_tokenizer()),
                    says("line " + std::to_string(std::ranges::count(lines, '\n') + 1) + ":"));
}

}  // namespace
}  // namespace tessera::test
