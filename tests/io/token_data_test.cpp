#include "tessera/data/token_data.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

using namespace std::string_literals;
using Ids = std::vector<std::int32_t>;

Ids counting(std::int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// Rows of one position, whose input is the row's number.
TokenData numbered_rows(std::int64_t rows) { return TokenData::from_ids(counting(rows + 1), {rows + 1, 1}); }

TokenBatch all_of(const TokenData& data) { return data.batch(0, data.rows()); }

std::string encode(std::int64_t value, int bytes, bool big_endian) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * (big_endian ? bytes - 1 - i : i)));
  return text;
}

std::string npy(const std::string& type, const std::string& shape, const std::vector<std::int64_t>& values,
                bool fortran = false, char version = 1) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': " + shape + ", }  \n";
  std::string file = "\x93NUMPY"s + version + '\0' + encode(std::ssize(header), version == 1 ? 2 : 4, false) + header;
  for (const std::int64_t value : values) file += encode(value, type.back() - '0', type.front() == '>');
  return file;
}

TEST_CASE("flat ids are cut so that every target counts exactly once") {
  for (std::int64_t count = 2; count <= 20; ++count) {
    for (std::int64_t length = 1; length <= 21; ++length) {
      const TokenBatch batch = all_of(TokenData::from_ids(counting(count), {count, length}));
      Ids inputs = counting(count - 1);
      Ids targets = inputs;
      for (std::int32_t& id : targets) ++id;
      while (inputs.size() % length != 0) {
        inputs.push_back(0);
        targets.push_back(ignored_target);
      }
      REQUIRE(batch == TokenBatch{std::ssize(inputs) / length, length, inputs, targets});
      REQUIRE(batch.counted_targets() == count - 1);
    }
  }
  CHECK(TokenData::from_ids(counting(10), {10}).length() == 9);
  CHECK(TokenData::from_ids(counting(300), {300}).length() == 256);
}

TEST_CASE("batches are clipped at the end, and can be sliced") {
  const TokenData data = TokenData::from_ids(counting(11), {.vocabulary = 11, .length = 2, .document_end = 6});
  CHECK(data.batch(3, 9) == all_of(data).slice(3, 2));
  CHECK(data.batch(7, 2).rows == 0);
  CHECK_THAT(refusal([&] { data.batch(-1, 1); }), says("from row -1"));
  CHECK_THAT(refusal([&] { data.training_batch(0, std::int64_t{1} << 40, 0); }), says("cannot make a batch"));
  CHECK_THAT(refusal([&] { all_of(data).slice(4, 2); }), says("cannot take 2 rows from row 4 of 5"));
  CHECK_THAT(refusal([] { TokenBatch{1, 2, {0, 0}, {0}}.slice(0, 1); }), says("has 1 targets for 1 rows of 2"));
}

TEST_CASE("documents get segments, and nothing is predicted across their ends") {
  const TokenBatch batch =
      all_of(TokenData::from_ids({1, 9, 2, 3, 9, 9, 4, 5}, {.vocabulary = 10, .length = 4, .document_end = 9}));
  CHECK(batch.inputs == Ids{1, 9, 2, 3, 9, 9, 4, 0});
  CHECK(batch.targets == Ids{9, -1, 3, 9, -1, -1, 5, -1});
  CHECK(batch.segments == Ids{0, 0, 1, 1, 0, 1, 2, 2});
}

TEST_CASE("each epoch is a permutation of its own, however the stream is cut") {
  CHECK(numbered_rows(3).training_batch(2, 5, std::nullopt).inputs == Ids{2, 0, 1, 2, 0});
  std::mt19937_64 random(1);
  for (const std::int64_t rows : {1, 2, 3, 17, 255, 256, 257, 1024, 1025, 5000}) {
    const TokenData data = numbered_rows(rows);
    const std::uint64_t seed = random();
    const TokenBatch stream = data.training_batch(0, 3 * rows, seed);
    std::set<Ids> orders = {counting(rows), data.training_batch(0, rows, seed + 1).inputs};
    for (std::int64_t epoch = 0; epoch < 3; ++epoch) {
      Ids order = stream.slice(epoch * rows, rows).inputs;
      orders.insert(order);
      std::ranges::sort(order);
      CHECK(order == counting(rows));
    }
    if (rows > 3) CHECK(orders.size() == 5);
    const auto first = static_cast<std::int64_t>(random() % (2 * rows));
    CHECK(data.training_batch(first, rows, seed) == stream.slice(first, rows));
  }
}

TEST_CASE("shuffling favours no order") {
  const TokenData data = numbered_rows(4);
  std::map<Ids, int> counts;
  for (std::int64_t epoch = 0; epoch < 4800; ++epoch) ++counts[data.training_batch(4 * epoch, 4, 0).inputs];
  REQUIRE(counts.size() == 24);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - 200.0) * (count - 200.0) / 200;
  CHECK(chi_square < 49.7);  // The 99.9th percentile at 23 degrees of freedom.
}

TEST_CASE("synthetic rows are distinct, uniform and set by the seed") {
  const TokenData data = TokenData::synthetic({.vocabulary = 10, .length = 32, .seed = 3});
  const TokenBatch batch = all_of(data);
  std::set<Ids> rows;
  for (std::int64_t row = 0; row < batch.rows; ++row) rows.insert(batch.slice(row, 1).inputs);
  CHECK(rows.size() == 1024);
  for (const std::int32_t id : counting(10)) CHECK(std::abs(std::ranges::count(batch.inputs, id) - 3277) < 250);
  CHECK(all_of(TokenData::synthetic({.vocabulary = 10, .length = 32, .seed = 3})) == batch);
  const TokenData other = TokenData::synthetic({.vocabulary = 10, .length = 32, .seed = 4});
  CHECK(all_of(other) != batch);
  CHECK(other.fingerprint() != data.fingerprint());
}

TEST_CASE("every integer type, byte order, format and memory order gives the same rows") {
  const ScratchFolder folder;
  std::set<std::uint64_t> fingerprints;
  for (const char* type : {"|i1", "|u1", "<i2", ">i2", "<u2", "<i4", ">i4", "<u4", "<i8", ">i8", ">u8"}) {
    for (const char version : {'\1', '\2', '\3'}) {
      for (const std::string& file : {npy(type, "(2, 3)", {1, 2, 3, 4, 5, 127}, false, version),
                                      npy(type, "(2L, 3L)", {1, 4, 2, 5, 3, 127}, true, version)}) {
        const TokenData data = TokenData::open(folder.write("ids", file), {128});
        CHECK(all_of(data) == TokenBatch{2, 2, {1, 2, 4, 5}, {2, 3, 5, 127}});
        fingerprints.insert(data.fingerprint());
      }
    }
  }
  CHECK(fingerprints.size() == 1);
  const TokenData flat = TokenData::open(folder.write("flat", npy("<u2", "(3,)", {7, 65535, 9})), {65536});
  CHECK(all_of(flat) == TokenBatch{1, 2, {7, 65535}, {65535, 9}});
  CHECK(flat.fingerprint() == TokenData::from_ids({7, 65535, 9}, {65536}).fingerprint());

  const TokenData golden = TokenData::open("data/models/qwen3/tokens.npy", {256, 32});
  CHECK((golden.rows() == 64 && golden.length() == 32 && !golden.is_text()));
}

TEST_CASE("the fingerprint changes with the ids, their order, the length and the document end") {
  const auto of = [](Ids ids, const DataOptions& options) {
    return TokenData::from_ids(std::move(ids), options).fingerprint();
  };
  const std::set fingerprints = {of({1, 2, 3}, {9, 2}),    of({1, 2, 4}, {9, 2}), of({2, 1, 3}, {9, 2}),
                                 of({1, 2, 3, 0}, {9, 2}), of({1, 2, 3}, {9, 3}), of({1, 2, 3}, {9, 2, 256, 0})};
  CHECK(fingerprints.size() == 6);
}

TEST_CASE("text gives its bytes, whatever its line ends") {
  const ScratchFolder folder;
  const std::string line_end = GENERATE("\n", "\r\n", "\r");
  std::string clean;
  std::string saved = GENERATE("", "\xEF\xBB\xBF");
  for (int line = 0; line < 2000; ++line) {
    const std::string words = line % 7 == 0 ? "" : std::to_string(line) + " né 語 🙂";
    clean += words + "\n";
    saved += words + line_end;
  }
  Ids ids;
  for (const char c : clean) ids.push_back(static_cast<unsigned char>(c));
  const TokenData expected = TokenData::from_ids(ids, {256, 100});
  const TokenData text = TokenData::open(folder.write("é t.txt", saved), {256, 100});
  CHECK(text.is_text());
  CHECK(all_of(text) == all_of(expected));
  CHECK(text.fingerprint() == expected.fingerprint());
  CHECK(TokenData::open(folder.write("cut", "ab\xE8\xAA"), {256}).length() == 3);
}

TEST_CASE("data that cannot be used is refused with the file, the place and the cause") {
  const ScratchFolder folder;
  struct Case {
    std::string name, bytes, cause;
  };
  const Case cases[] = {
      {"a.npy", npy("<i4", "(3,)", {1, 2, 200}), "id 200 at position 2 is outside the vocabulary of 200"},
      {"a.npy", npy("|i1", "(2, 2)", {1, -100, 2, 3}, true), "id -100 at row 1, position 0 is outside"},
      {"a.npy", npy("<i8", "(2,)", {1, (std::int64_t{1} << 32) + 1}), "id 4294967297 at position 1"},
      {"a.npy", npy("<u8", "(2,)", {1, -1}), "id 18446744073709551615 at position 1"},
      {"a.npy", npy("<i4", "(1, 3)", {1, 2, 3}), "rows of 3 ids have the sequence length 2, not 4"},
      {"a.npy", npy("<i4", "(2, 1)", {1, 2}), "rows hold one id each"},
      {"a.npy", npy("<i4", "(0, 5)", {}), "has no tokens"},
      {"a.npy", npy("<f4", "(2,)", {0, 0}), "element type is <f4, but ids must be integers"},
      {"a.npy", npy("<i4", "(1, 1, 2)", {1, 2}), "has the shape [1, 1, 2]"},
      {"a.npy", npy("<i4", "(4294967296, 4294967296)", {}), "has the shape"},
      {"a.npy", npy("<i4", "(x,)", {}), "no valid 'shape'"},
      {"a.npy", npy("<i4", "(3,)", {1, 2}), "is truncated: [3] ids of type <i4 take 12 bytes, and it has 8"},
      {"a.npy", npy("<i4", "(2,)", {1, 2, 3}), "holds more than one array"},
      {"a.npy", npy("<i4", "(2,)", {1, 2}).substr(0, 30), "truncated inside its .npy header"},
      {"a.npy", npy("<i4", "(2,)", {1, 2}, false, 4), ".npy format 4"},
      {"a.npy", "1 2 3", "write it with numpy.save"},
      {"a.npz", "PK\x03\x04", "a zip archive"},
      {"a.txt.gz", "\x1F\x8B\x08", "is truncated"},
      {"a.JSONL", "text", "line 1: not valid JSON"},
      {"a.txt", "", "is empty"},
      {"a.txt", "\xEF\xBB\xBF", "has no tokens"},
      {"a.txt", "\r\n", "has only one token"},
      {"a.txt", "\xFF\xFEh\0i\0"s, "UTF-16 text; save it as UTF-8"},
      {"a.txt", "a\nh\0i\0"s, "line 2 has a zero byte"},
      {"a.txt", "a\r\nb\r\ncaf\xE9\r\n", "line 3 is not UTF-8"},
      {"a.txt", "a\n語", "line 2: byte-level id 232 is outside the vocabulary of 200"}};
  for (const Case& item : cases) {
    const std::string message = refusal([&] { TokenData::open(folder.write(item.name, item.bytes), {200, 4}); });
    CHECK_THAT(message, says(item.name + ": ") && says(item.cause));
  }
  CHECK_THAT(refusal([&] { TokenData::open(ScratchFolder().path(), {256}); }),
             says("is a folder without any data file"));
  CHECK_THAT(refusal([&] { TokenData::open(folder / "gone", {256}); }), says("gone: cannot open it"));
  CHECK_THAT(refusal([] { TokenData::synthetic({}); }), says("vocabulary size must be from 1"));
  CHECK_THAT(refusal([] { TokenData::synthetic({9, 0}); }), says("sequence length must be from 1"));
  CHECK_THAT(refusal([] { TokenData::synthetic({.vocabulary = 9, .document_end = 9}); }), says("from 0 to 8, not 9"));
}

}  // namespace
}  // namespace tessera::test
