// What a rank and a job read of the data.

#include <fstream>
#include <future>
#include <random>

#include "support/catch.hpp"
#include "support/ranks.hpp"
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
  const auto read_by_each = [&](std::int64_t ranks) {
    const auto read_in = [&](std::int64_t steps) {
      TrainSettings settings = tiny_settings();
      settings.data = {folder / "ids.npy"};
      settings.mesh = "data=" + std::to_string(ranks);
      settings.batch = 2 * ranks;
      settings.seq = 256;
      settings.steps = steps;
      const ModelTrainer trainer(settings);
      return bytes_read_by([&] { trainer.run(); });
    };
    return static_cast<double>(read_in(3) - read_in(1)) / static_cast<double>(2 * ranks);
  };
  constexpr double own_rows = 2 * 257 * 4;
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
