#include <sys/resource.h>

#include <csignal>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using Entries = std::vector<SafetensorsWriter::Entry>;
using Ints = std::vector<std::int32_t>;
using NameSet = std::set<std::string>;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string contents(const SafetensorsFile& file, std::string_view name) {
  std::string text(file.at(name).bytes, '\0');
  file.read(name, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string with_header(const std::string& header, const std::string& data = "") {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::string tensor(const std::string& name, const std::string& type, const std::string& shape,
                   const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

NameSet files_in(const fs::path& folder) {
  NameSet names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

// A flat tensor in which each element is its own index.
SafetensorsFile counting_file(const fs::path& path, std::int64_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  SafetensorsWriter writer(path, {{"before", DType::e4m3, {3}}, {"x", DType::int32, {count}}});
  writer.append(bytes_of("abc"));
  writer.append(std::as_bytes(std::span(values)));
  writer.commit();
  return SafetensorsFile(path);
}

bool reads_box_correctly(const SafetensorsFile& file, const Dims& shape, const Box& box) {
  Ints expected = {0};
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    Ints next;
    for (const std::int32_t index : expected) {
      for (std::int64_t i = 0; i < box.extents[dim]; ++i) {
        next.push_back(static_cast<std::int32_t>(index * shape[dim] + box.origin[dim] + i));
      }
    }
    expected = next;
  }
  Ints values(expected.size(), -1);
  file.read("x", shape, box, std::as_writable_bytes(std::span(values)));
  return values == expected;
}

// Three tensors of four bytes each.
void save(const fs::path& folder, std::string_view data, std::int64_t max_file_bytes, bool commit = true) {
  WeightFolderWriter writer(folder, {{"c", DType::e4m3, {4}}, {"a", DType::float16, {2}}, {"b", DType::float32, {}}},
                            max_file_bytes);
  writer.append(bytes_of(data.substr(0, 1)));
  writer.append(bytes_of(data.substr(1)));
  if (commit) writer.commit();
}

std::string load(const fs::path& folder) {
  const WeightFolder weights(folder);
  std::string data;
  for (const char* name : {"c", "a", "b"}) data += contents(weights.file_of(name), name);
  return data;
}

// Makes writes past a size fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &original_);
    const rlimit lowered{bytes, original_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &original_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit original_{};
  void (*handler_)(int);
};

TEST_CASE("a safetensors file returns what was appended, in pieces of any size") {
  const ScratchFolder folder;
  const Entries entries = {{"z \"é\"", DType::bfloat16, {2, 3}},
                           {"none", DType::float32, {4, 0}},
                           {"scalar", DType::float32, {}},
                           {"codes", DType::e5m2, {3}}};
  const std::string_view data = "0123456789abFOURxyz";
  const std::size_t piece = GENERATE(1, 5, 19);
  SafetensorsWriter writer(folder / "t", entries, {{"note", "two\nlines"}});
  for (std::size_t at = 0; at < data.size(); at += piece) writer.append(bytes_of(data.substr(at, piece)));
  writer.commit();

  const SafetensorsFile file(folder / "t");
  REQUIRE(file.tensors().size() == entries.size());
  std::string read;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const TensorInfo& info = file.tensors()[i];
    CHECK((info.name == entries[i].name && info.dtype == entries[i].dtype && info.shape == entries[i].shape));
    read += contents(file, info.name);
  }
  CHECK(read == data);
  CHECK(file.tensors()[0].offset % 8 == 0);
  CHECK(file.metadata().at("note") == "two\nlines");
  CHECK(file.find("absent") == nullptr);
  CHECK(files_in(folder.path()) == NameSet{"t"});
}

TEST_CASE("files from other writers are read, with types that have no DType") {
  const WeightFolder golden("data/models/qwen3");
  const TensorInfo& embedding = golden.file_of("model.embed_tokens.weight").at("model.embed_tokens.weight");
  CHECK((embedding.stored_type == "BF16" && embedding.shape == Dims{256, 64}));
  CHECK_FALSE(golden.contains("lm_head.weight"));

  const ScratchFolder folder;
  const SafetensorsFile file(folder.write(
      "t", with_header("{" + tensor("n", "I64", "[1]", "[1,9]") + "," + tensor("p", "F4", "[2]", "[0,1]") + "}",
                       "p12345678")));
  CHECK_FALSE(file.at("n").dtype);
  CHECK(contents(file, "n") == "12345678");
  CHECK(contents(file, "p") == "p");
  CHECK_THAT(refusal([&] { file.read("p", {2}, Box::whole({2}), {}); }), says("can only be read whole"));
}

TEST_CASE("any box of any reshaping is read, from several threads at once") {
  const ScratchFolder folder;
  // Large enough for runs and gaps on both sides of the sizes up to which reads are merged.
  const SafetensorsFile file = counting_file(folder / "t", 1 << 18);
  int wrong[2] = {};
  const auto check_boxes = [&](unsigned seed) {
    std::mt19937 random(seed);
    const auto below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); };
    for (int trial = 0; trial < 300; ++trial) {
      Dims shape;
      Box box;
      for (std::int64_t dims = 1 + below(5), bits = 18; dims > 0; --dims) {
        const std::int64_t used = dims == 1 ? bits : below(bits + 1);
        bits -= used;
        shape.push_back(std::int64_t{1} << used);
        const bool whole = below(3) == 0;
        box.origin.push_back(whole ? 0 : below(shape.back()));
        box.extents.push_back(whole ? shape.back() : 1 + below(shape.back() - box.origin.back()));
      }
      wrong[seed] += reads_box_correctly(file, shape, box) ? 0 : 1;
    }
  };
  std::thread other(check_boxes, 1);
  check_boxes(0);
  other.join();
  CHECK(wrong[0] + wrong[1] == 0);
  CHECK(reads_box_correctly(file, {512, 512}, {{512, 0}, {0, 512}}));
  CHECK(reads_box_correctly(counting_file(folder / "scalar", 1), {}, {}));
}

TEST_CASE("a read that does not fit its tensor is refused") {
  const ScratchFolder folder;
  const SafetensorsFile file = counting_file(folder / "t", 6);
  std::byte out[8];
  CHECK_THAT(refusal([&] { file.read("y", out); }), says("/t: tensor 'y' is missing"));
  CHECK_THAT(refusal([&] { file.read("x", out); }), says("24 bytes of tensor 'x' into a buffer of 8"));
  CHECK_THAT(refusal([&] { file.read("x", {2, 4}, {}, out); }), says("shape [6], which cannot be read as [2, 4]"));
  CHECK_THAT(refusal([&] { file.read("x", {2, 3}, {{0, 2}, {1, 2}}, out); }), says("[1, 2] at [0, 2] lies outside"));
  CHECK_THAT(refusal([&] { file.read("x", {6}, {{0}, {3}}, out); }), says("12 bytes of tensor 'x'"));
  fs::resize_file(folder / "t", fs::file_size(folder / "t") - 1);
  CHECK_THAT(refusal([&] { contents(file, "x"); }), says("when it was opened"));
}

TEST_CASE("a damaged safetensors file is refused with its name and the cause") {
  const ScratchFolder folder;
  const std::string a = tensor("a", "F32", "[1]", "[0,4]");
  const std::string b = tensor("b", "F32", "[1]", "[4,8]");
  const auto file = [](const std::string& members, std::size_t bytes = 0) {
    return with_header("{" + members + "}", std::string(bytes, 'x'));
  };
  std::string zeros = "0";
  for (int i = 0; i < 2'000'000; ++i) zeros += ",0";
  const std::pair<std::string, std::string> cases[] = {
      {"", "is truncated: it has only 0 bytes"},
      {file(a).substr(0, 20), "truncated inside its header"},
      {file(tensor("c", "U8", "[1]", "[8,9]") + "," + b + "," + a, 5), "truncated: tensor 'b' has 1 of its 4 bytes"},
      {file(a, 6), "the last 2 bytes belong to no tensor"},
      {file(b, 8), "the 4 bytes before tensor 'b'"},
      {file(a + "," + tensor("b", "F32", "[1]", "[2,6]"), 6), "tensors 'a' and 'b' overlap"},
      {file(a + "," + a, 4), "'a' appears twice"},
      {file(tensor("a", "F32", "[2]", "[0,4]"), 4), "'a' is F32 [2], which takes 8 bytes, but its offsets span 4"},
      {file(tensor("a", "F32", "[4294967296,4294967296]", "[0,0]")), "'a' has the impossible shape"},
      {file(tensor("a", "F32", "[-1]", "[0,0]")), "'a' has the shape [-1]"},
      {file(tensor("a", "U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]"), 1), "up to 8 sizes"},
      {file(tensor("a", "F32", "[1]", "[4,0]")), "not a start and an end"},
      {file(tensor("a", "F32", "[1]", "[0,18446744073709551615]")), "'a' has the data_offsets"},
      {file(tensor("a", "F7", "[1]", "[0,4]")), "unknown type \"F7\""},
      {file(R"("a":3)"), "tensor 'a' has no 'dtype'"},
      {file(R"("__metadata__":{"step":3})"), "metadata 'step' is 3, not a string"},
      {file(R"("__metadata__":[])"), "__metadata__ is [], not an object"},
      {with_header("[]"), "the header is [], not an object"},
      {with_header("{"), "header: not valid JSON"},
      {with_header(std::string(100'000, '[')), "nested more than 32 deep"},
      {with_header("[" + zeros + "]"), "more than 2000000 JSON values"},
      {std::string(16, '\xF0'), "and the limit is 33554432"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer; run 'git lfs pull'"},
  };
  for (const auto& item : cases) {
    const std::string message = refusal([&] { (void)SafetensorsFile(folder.write("bad.safetensors", item.first)); });
    CHECK_THAT(message, says("bad.safetensors: ") && says(item.second));
  }
}

TEST_CASE("a writer that does not commit changes nothing") {
  const ScratchFolder folder;
  const fs::path path = folder.write("t", "old");
  const SafetensorsWriter::Entry a{"a", DType::float32, {1}};
  {
    SafetensorsWriter writer(path, {a, {"b", DType::float32, {1}}});
    writer.append(bytes_of("12345"));
    CHECK_THAT(refusal([&] { writer.commit(); }), says("tensor 'b' still lacks 3 bytes"));
    CHECK_THAT(refusal([&] { writer.append(bytes_of("6789")); }), says("got 4 more bytes"));
    writer.append(bytes_of("678"));
    writer.seal();
  }
  {
    SafetensorsWriter writer(path, {{"a", DType::e4m3, {4096}}});
    CHECK_THROWS_WITH((FileSizeLimit(1024), writer.append(bytes_of(std::string(4096, 'x')))), says("/t: cannot write"));
    CHECK_THROWS_WITH(writer.append(bytes_of(std::string(4096, 'x'))), says("has failed"));
    CHECK_THROWS(writer.commit());
  }
  CHECK_THAT(refusal([&] { SafetensorsWriter(path, {a, a}); }), says("name 'a' is already taken"));
  CHECK_THAT(refusal([&] { SafetensorsWriter(path, {{"a", DType::e4m3, {-1}}}); }), says("impossible shape [-1]"));
  CHECK_THAT(refusal([&] { SafetensorsWriter(folder / "no/t", {a}); }), says("no/t: cannot create it"));
  CHECK_THAT(refusal([&] { SafetensorsWriter(folder.path(), {a}); }), says("it is a folder"));
  CHECK(read_bytes(path) == "old");
  CHECK(files_in(folder.path()) == NameSet{"t"});
}

TEST_CASE("a save replaces the weights of an earlier one, and only on commit") {
  const ScratchFolder folder;
  folder.write("optimizer.safetensors", "kept");
  const std::pair<std::int64_t, NameSet> saves[] = {
      {12, {"model.safetensors"}},
      {1, {"model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors"}},
      {8, {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}},
      {11, {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}},
      {100, {"model.safetensors"}}};
  std::string data = "0123456789ab";
  for (auto [limit, names] : saves) {
    std::ranges::rotate(data, data.begin() + 1);
    save(folder.path(), data, limit);
    save(folder.path(), "not to stay!", limit, false);
    CHECK(load(folder.path()) == data);
    if (names.size() > 1) names.insert("model.safetensors.index.json");
    names.insert({"optimizer.safetensors", "tessera_export.json"});
    CHECK(files_in(folder.path()) == names);
  }
  const WeightFolder weights(folder.path());
  CHECK(weights.names() == std::vector<std::string>{"a", "b", "c"});
  CHECK(weights.file_of("a").metadata().at("format") == "pt");
  CHECK_THAT(refusal([&] { weights.file_of("d"); }), says("model.safetensors: tensor 'd' is missing"));
  CHECK_THAT(refusal([&] { save(folder.path(), "too short", 4); }), says("tensor 'b' still lacks 3 bytes"));
  CHECK_THAT(refusal([&] { save(folder.path(), "far, far too long", 4); }), says("more bytes"));
  CHECK_THAT(refusal([&] { save(folder.path(), data, 0); }), says("must be positive"));
  CHECK_THAT(refusal([&] { WeightFolderWriter(folder.path(), {{"a"}, {"a"}}, 1); }), says("'a' is listed twice"));
  CHECK(load(folder.path()) == data);
}

TEST_CASE("links into a cache are followed, and never written through") {
  const ScratchFolder folder;
  const fs::path snapshot = folder / "mön modèle";
  save(folder / "blobs", "0123456789ab", 8);
  fs::create_directory(snapshot);
  for (const std::string& name : files_in(folder / "blobs")) fs::create_symlink("../blobs/" + name, snapshot / name);
  CHECK(WeightFolder::has_weights(snapshot));
  CHECK(load(snapshot) == "0123456789ab");
  save(snapshot, "ba9876543210", 8);
  CHECK(load(snapshot) == "ba9876543210");
  CHECK(load(folder / "blobs") == "0123456789ab");
}

TEST_CASE("weights that cannot be used never pass for no weights") {
  const ScratchFolder folder;
  for (const char* name : {"config.json", "tokenizer.model", "training_args.bin"}) folder.write(name, "");
  CHECK_FALSE(WeightFolder::has_weights(folder.path()));
  CHECK_THAT(refusal([&] { load(folder.path()); }), says("has neither model.safetensors nor"));
  CHECK_THAT(refusal([&] { WeightFolder::has_weights(folder / "absent"); }), says("absent: cannot list"));
  const auto verdict = [&] { return refusal([&] { WeightFolder::has_weights(folder.path()); }); };
  for (const std::string name : {"pytorch_model.bin", "q4.gguf", "adapter.safetensors", "model.safetensors.part"}) {
    folder.write(name, "");
    CHECK_THAT(verdict(), says("has " + name + ", but weights are read only from"));
    fs::remove(folder / name);
  }
  folder.write("model-00001-of-00002.safetensors", "");
  CHECK_THAT(verdict(), says("but not its index"));
  fs::create_symlink("../blobs/gone", folder / "model.safetensors");
  CHECK_THAT(verdict(), says("model.safetensors: is a link to ../blobs/gone, which does not exist"));
}

TEST_CASE("an index is checked against its shards") {
  const ScratchFolder folder;
  save(folder.path(), "0123456789ab", 8);
  const std::pair<std::string, std::string> cases[] = {
      {R"({"a": "../t.safetensors"})", "tensor 'a' is in \"../t.safetensors\", which is not a file inside"},
      {R"({"a": "x/../../t"})", "not a file inside the folder"},
      {R"({"a": ")" + (folder / "model-00001-of-00002.safetensors").string() + "\"}", "not a file inside the folder"},
      {R"({"a": 1})", "not a file inside the folder"},
      {R"({"a": "gone.safetensors"})", "gone.safetensors: cannot open it"},
      {R"({"a": "model-00002-of-00002.safetensors"})", "00002.safetensors: tensor 'a' is missing, though"},
      {R"({"a": "model-00001-of-00002.safetensors"})", "index.json: tensor 'c' is missing"},
      {"[]", "has no 'weight_map' object"}};
  for (const auto& [weight_map, cause] : cases) {
    folder.write("model.safetensors.index.json", R"({"weight_map": )" + weight_map + "}");
    CHECK_THAT(refusal([&] { load(folder.path()); }), says(cause));
  }
}

TEST_CASE("companion files are copied as plain files") {
  const ScratchFolder from, to;
  from.write("config.json", "{}");
  from.write("generation_config.json", "{}");
  CHECK_FALSE(has_tokenizer(from.path()));
  fs::create_symlink(from.write("blob", "vocabulary"), from / "tokenizer.json");
  copy_companion_files(from.path(), from / ".");
  CHECK(fs::is_symlink(from / "tokenizer.json"));
  copy_companion_files(from.path(), to / "new");
  CHECK(files_in(to / "new") == NameSet{"generation_config.json", "tessera_export.json", "tokenizer.json"});
  CHECK_FALSE(fs::is_symlink(to / "new/tokenizer.json"));
  CHECK(read_bytes(to / "new/tokenizer.json") == "vocabulary");
  CHECK(has_tokenizer(to / "new"));
}

}  // namespace
}  // namespace tessera::test
