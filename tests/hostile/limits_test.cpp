// The limits of docs/files.md: a file that passes one is refused by name, before much is allocated for it.

#include <fmt/format.h>

#include "formats/weights/catalog.hpp"
#include "hostile/allocation_meter.hpp"
#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/formats/quantization_rules.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/models/registry.hpp"
#include "tessera/text/chat.hpp"

namespace tessera::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

/// The message of a refusal that has allocated at most `budget` bytes in all.
std::string cheap_refusal(const std::function<void()>& action, std::size_t budget = mebibyte) {
  const std::size_t before = bytes_allocated();
  std::string message = refusal(action);
  const std::size_t allocated = bytes_allocated() - before;
  INFO(message);
  CHECK(allocated <= budget);
  CHECK(message.size() < 5000);
  return message;
}

std::string repeated(std::string_view text, std::size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string safetensors_of(const std::string& header, const std::string& data = "") {
  return little_endian(header.size(), 8) + header + data;
}

std::string one_tensor(const std::string& name, const std::string& shape, std::int64_t bytes) {
  return fmt::format(R"({{"{}": {{"dtype": "U8", "shape": {}, "data_offsets": [0, {}]}}}})", name, shape, bytes);
}

TEST_CASE("The meter sees what a reader allocates") {
  const std::string json = R"({"a": ")" + repeated("x", mebibyte) + "\"}";
  const std::size_t before = bytes_allocated();
  parse(json);
  CHECK(bytes_allocated() - before >= mebibyte);
}

TEST_CASE("JSON beyond its limits is refused before it is built") {
  for (const auto& row : Refusals{{repeated("[", 1'000'000), "nested more than 32 deep"},
                                  {repeated(R"({"a":)", 33), "nested more than 32 deep"},
                                  {"{\"a\": [" + repeated("0,", 3'000'000) + "0]}", "more than 200000 JSON values"},
                                  {repeated(" ", 33 * mebibyte), "the limit for JSON is 33554432"},
                                  {"{\"" + repeated("k", 5000) + "\": 1}", "a key of 5000 bytes"},
                                  {repeated("{\"" + repeated("k", 600) + "\":", 2) + "1}}", "a path of 1201 bytes"}}) {
    CHECK_THAT(cheap_refusal([&] { parse(row.first); }), says(row.second));
  }
  CHECK(parse(repeated(R"({"a":)", 32) + "1" + repeated("}", 32)).contains("a.a"));
  CHECK(parse(R"({"a": ")" + repeated("[,\\\"", 300'000) + "\"}").contains("a"));

  std::string keys = "{";
  for (int i = 0; i <= 10'000; ++i) keys += fmt::format("\"k{}\": 0,", i);
  keys.back() = '}';
  CHECK_THAT(cheap_refusal([&] { parse(keys); }, 8 * mebibyte), says("10001 keys"));

  const ScratchFolder folder;
  std::filesystem::resize_file(folder.write("config.json", "{"), 100 * mebibyte);
  CHECK_THAT(cheap_refusal([&] { ModelConfig::read(folder.path()); }), says("the limit for JSON"));
}

TEST_CASE("A config whose sizes are too large, alone or together, is refused") {
  const auto refusal_of = [](const std::string& type, const std::string& members) {
    return cheap_refusal([&] { ModelRegistry().describe(config_of(type, members)); });
  };
  CHECK_THAT(refusal_of("qwen3", R"("num_hidden_layers": 1e9)"), says("num_hidden_layers"));
  CHECK_THAT(refusal_of("qwen3", R"("vocab_size": 9223372036854775807)"), says("vocab_size"));
  for (const std::string type : {"qwen3_moe", "qwen3_custom_moe", "deepseek_v3", "qwen3_next", "qwen3_5_moe_text"}) {
    CHECK_THAT(refusal_of(type, R"("num_hidden_layers": 4096, "num_experts": 4096)"), says("experts in all"));
  }
  for (const std::string type : {"qwen3", "llama", "qwen3_moe", "deepseek_v3", "qwen3_5_text"}) {
    CHECK_THAT(refusal_of(type, R"("num_hidden_layers": 64, "hidden_size": 1048576, "head_dim": 128)"),
               says("weights of one kind"));
  }
}

TEST_CASE("A safetensors file that claims much is refused") {
  const ScratchFolder folder;
  for (const auto& row : Refusals{
           {little_endian(std::uint64_t{1} << 62, 8) + "{}", "the limit is 33554432"},
           {little_endian(30 * mebibyte, 8) + "{}", "truncated inside its header"},
           {safetensors_of(repeated("[", 100'000)), "nested more than 32"},
           {safetensors_of(one_tensor("a", "[4294967296, 4294967296]", 0)), "impossible shape"},
           {safetensors_of(one_tensor("a", "[1, 1, 1, 1, 1, 1, 1, 1, 1]", 1), "x"), "up to 8 sizes"},
           {safetensors_of(one_tensor("a", "[1099511627776]", std::int64_t{1} << 40), "x"), "is truncated"},
           {safetensors_of(one_tensor("a.0:2000000:1.b", "[2000000]", 2'000'000), repeated("x", 2'000'000)),
            "more than 1048576 tensors"},
           {safetensors_of(one_tensor(repeated("a", 1000) + ".0:70000:1.b", "[70000]", 70'000), repeated("x", 70'000)),
            "67108864 bytes of their names"}}) {
    const std::filesystem::path file = folder.write("a.safetensors", row.first);
    CHECK_THAT(cheap_refusal([&] { const detail::TensorCatalog catalog(file); }), says(row.second));
  }
}

TEST_CASE("An index reaches no file outside its folder, also through a link to a folder") {
  const ScratchFolder outside, folder;
  const std::filesystem::path secret = outside.write("w", safetensors_of(one_tensor("a", "[1]", 1), "x"));
  std::filesystem::create_directory_symlink(outside.path(), folder / "door");
  std::filesystem::create_symlink(secret, folder / "as-in-the-hub-cache");
  const auto open_with = [&](const std::string& name) {
    folder.write("model.safetensors.index.json", R"({"weight_map": {"a": ")" + name + "\"}}");
    return cheap_refusal([&] { const WeightFolder weights(folder.path()); });
  };
  for (const std::string& name : {secret.string(), "../" + (outside.path().filename() / "w").string(),
                                  std::string("door/w"), std::string("./door/./w"), repeated("n", 2000)}) {
    CHECK_THAT(open_with(name), says("not a file inside the folder"));
  }
  CHECK(open_with("as-in-the-hub-cache") == "(accepted)");
}

TEST_CASE("Token data that claims much is refused") {
  const auto npy_of = [](const std::string& shape) {
    const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': " + shape + ", }\n";
    return std::string("\x93NUMPY\x01\0", 8) + little_endian(header.size(), 2) + header + "abcd";
  };
  const ScratchFolder folder;
  const auto refusal_of = [&](const std::string& name, const std::string& bytes, std::size_t budget) {
    const std::filesystem::path file = folder.write(name, bytes);
    return cheap_refusal([&] { TokenData::open(file, {.vocabulary = 256}); }, budget);
  };
  for (const auto& row :
       Refusals{{std::string("\x93NUMPY\x02\0", 8) + little_endian(4'000'000'000, 4), "the limit is 65536"},
                {npy_of("(1099511627776,)"), "and it has 4"},
                {npy_of("(4294967296, 4294967296)"), "has the shape"},
                {npy_of("(1, 1073741824)"), "the limit is 16777217"}}) {
    CHECK_THAT(refusal_of("a.npy", row.first, mebibyte), says(row.second));
  }
  const std::string turn = R"({"role": "user", "content": ""})";
  CHECK_THAT(refusal_of("a.jsonl", R"({"messages": [)" + repeated(turn + ",", 4096) + turn + "]}", 16 * mebibyte),
             says("4097 messages"));
}

TEST_CASE("A tokenizer that claims much is refused") {
  const ScratchFolder folder;
  const auto refusal_of = [&](const std::string& vocabulary, const std::string& members) {
    const std::filesystem::path file = folder.write(
        "tokenizer.json",
        fmt::format(
            R"({{"model": {{"type": "BPE", "vocab": {}, "merges": []}}, "decoder": {{"type": "ByteLevel"}}, {}}})",
            vocabulary, members));
    return cheap_refusal([&] { Tokenizer::read(file); });
  };
  const std::string bytes = R"({"type": "ByteLevel"})", plain = R"("pre_tokenizer": )" + bytes, one = R"({"a": 0})";
  CHECK(refusal_of(one, plain) == "(accepted)");
  CHECK_THAT(refusal_of(R"({"a": 2000000000})", plain), says("not one from 0 to 65536"));
  CHECK_THAT(refusal_of(one, plain + R"(, "added_tokens": [{"content": ")" + repeated("x", 1025) + "\"}]"),
             says("1 to 1024 bytes"));
  CHECK_THAT(refusal_of(one, plain + R"(, "normalizer": {"type": "Sequence", "normalizers": [)" +
                                 repeated(R"({"type": "NFC"},)", 64) + R"({"type": "NFC"}]})"),
             says("more than 64 normalizers"));
  CHECK_THAT(refusal_of(one, R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split",
                             "behavior": "Isolated", "pattern": {"Regex": ")" +
                                 repeated("a", 20'000) + "\"}}, " + bytes + "]}"),
             says("a pattern of 20000 bytes"));
}

TEST_CASE("A chat template that would run or grow without end is stopped") {
  for (const auto& row : Refusals{
           {repeated("x", 300'000), "the limit for a template is 262144"},
           {"{{ " + repeated("(", 5000) + "1" + repeated(")", 5000) + " }}", "nested more than 100"},
           {"{{ 'ab' * 1000000000 }}", "outgrows"},
           {"{{ range(1000000000) }}", "outgrows"},
           {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"},
           {"{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "writes more than"},
           {"{% set n = namespace(a=[1]) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% endfor %}", "outgrows"},
           {"{% set r = range(999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor "
            "%}",
            "takes too long"}}) {
    INFO(row.first.substr(0, 200));
    // The sum over all steps. Little of it is held at once.
    const std::size_t budget = row.second == "takes too long" ? 512 * mebibyte : 32 * mebibyte;
    CHECK_THAT(cheap_refusal([&] { ChatFormat(row.first, "t", Tokenizer::bytes()).prompt({{"user", "hi"}}); }, budget),
               says(row.second));
  }
}

TEST_CASE("Quantization rules that would be costly to match are refused") {
  const auto read = [](const std::string& json) { return parse_quantization_rules(json, "rules.json"); };
  const auto rule = [](const std::string& path) { return R"({"recipe": "fp8_full", "module_path": ")" + path + "\"}"; };
  CHECK(read("[" + rule(R"(.*layers\\.\\d{1,2}\\.mlp.*)") + "]").size() == 1);
  for (const auto& row : Refusals{{"[" + rule("((a{99}){99}){99}") + "]", "repeats too much"},
                                  {"[" + rule(repeated("[a-z]{999}", 400)) + "]", "repeats too much"},
                                  {"[" + rule(repeated("(", 50'000)) + "]", "the limit is 4096"},
                                  {"[" + repeated("{},", 1024) + "{}]", "1025 rules"}}) {
    CHECK_THAT(cheap_refusal([&] { read(row.first); }), says(row.second));
  }
}

}  // namespace
}  // namespace tessera::test
