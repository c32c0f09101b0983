#include "hostile/targets.hpp"

#include <algorithm>
#include <stdexcept>

#include "formats/weights/catalog.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/formats/quantization_rules.hpp"
#include "tessera/layout/einsum_rules.hpp"
#include "tessera/layout/reshard_plan.hpp"
#include "tessera/layout/shape_rules.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/models/registry.hpp"
#include "tessera/plan/hardware.hpp"
#include "tessera/tensor/layout_error.hpp"
#include "tessera/text/chat.hpp"

namespace tessera::test {
namespace {

void expect(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(std::string("it is not true that ") + claim);
}

const ScratchFolder& scratch() {
  static const ScratchFolder folder;
  return folder;
}

/// An input is several files or texts, with a form feed between them.
std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\f'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

/// Runs `action`, and goes on if it refuses.
template <class Action>
void attempt(const Action& action) try {
  action();
} catch (const InputError&) {
  return;
}

void read_all_tensors(const std::filesystem::path& path, std::int64_t file_size) {
  const detail::TensorCatalog catalog(path);
  std::int64_t total = 0;
  for (const auto& [name, entry] : catalog.entries()) {
    std::vector<std::byte> whole;
    entry.stream([&](std::span<const std::byte> part) { whole.insert(whole.end(), part.begin(), part.end()); });
    expect(std::ssize(whole) == entry.bytes(), "a tensor has the bytes that it claims");
    total += entry.bytes();
    if (!entry.stored->dtype || whole.empty()) continue;
    const std::int64_t count = element_count(entry.shape);
    std::vector<std::byte> last(whole.size() / count);
    entry.read({count}, {{count - 1}, {1}}, last);
    expect(std::equal(last.rbegin(), last.rend(), whole.rbegin()), "a box is a part of the whole");
  }
  expect(total <= file_size, "the tensors fit in the file");
}

/// A whole file; or, since a mutation seldom keeps a header's length right, the header, the data and an index.
void safetensors_target(std::string_view input) {
  std::string file(input);
  if (input.starts_with('{')) {
    const std::string_view header = take_part(input);
    file.assign(8, '\0');
    for (int i = 0; i < 8; ++i) file[i] = static_cast<char>(header.size() >> (8 * i));
    file.append(header).append(take_part(input));
  }
  read_all_tensors(scratch().write("shard.safetensors", file), std::ssize(file));
  if (!input.starts_with('{')) return;
  scratch().write("model.safetensors.index.json", input);
  read_all_tensors(scratch().path(), std::ssize(file));
}

void read_data(std::string_view name, std::string_view input) {
  constexpr std::int32_t vocabulary = 1000;
  DataOptions options{.vocabulary = vocabulary, .default_length = 4};
  options.text.chat_format = [] { return ChatFormat(ChatFormat::chatml, "chatml", Tokenizer::bytes()); };
  const TokenData data = TokenData::open(scratch().write(name, input), options);
  expect(data.rows() > 0 && data.length() > 0, "accepted data has a row");
  for (const TokenBatch& batch : {data.batch(0, 1), data.batch(data.rows() - 1, 1), data.training_batch(5, 2, 1)}) {
    expect(std::ssize(batch.inputs) == batch.rows * data.length(), "a batch is full");
    expect(std::ranges::all_of(batch.inputs, [](std::int32_t id) { return id >= 0 && id < vocabulary; }),
           "ids are in the vocabulary");
  }
  attempt([&] {
    const DataSplit split = data.split(0.3);
    expect(split.training.counts().examples + split.validation.counts().examples == data.counts().examples,
           "each example is trained on or held out");
    split.validation.batch(0, 1);
  });
}

/// A file's first bytes decide on its format, so this reaches token files and text too.
void npy_target(std::string_view input) { read_data("ids", input); }
void table_target(std::string_view input) { read_data("rows.csv", input); }
void json_target(std::string_view input) { read_data("rows.json", input); }

void config_target(std::string_view input) {
  const std::string_view text = take_part(input), key = take_part(input);
  attempt([&] { parse_quantization_rules(text, "rules"); });
  attempt([&] { read_hardware(scratch().write("hardware.json", text)); });

  ModelConfig config = ModelConfig::parse(text, "config");
  expect(ModelConfig::parse(config.json(), "again").json() == config.json(), "a config is read back as it is written");
  attempt([&] { config.end_of_sequence_ids(); });
  if (!key.empty()) ModelRegistry().apply_setting(config, key, input);
  // A deep model is no different, and would only slow the search down.
  if (ModelRegistry().describe(config).layers > 8) return;
  Rank rank = Rank::dry_run({});
  expect(ParameterList(*create_model(rank, config)).size() > 0, "a model has parameters");
}

/// tokenizer.json, tokenizer_config.json, a chat template and a text.
void tokenizer_target(std::string_view input) {
  scratch().write("tokenizer_config.json", "{}");
  const std::filesystem::path file = scratch().write("tokenizer.json", take_part(input));
  if (const std::string_view settings = take_part(input); !settings.empty())
    scratch().write("tokenizer_config.json", settings);
  const Tokenizer tokenizer = Tokenizer::read(file);
  const auto check_ids = [&](const std::vector<std::int32_t>& ids) {
    expect(std::ranges::all_of(ids, [&](std::int32_t id) { return id >= 0 && id < tokenizer.size(); }),
           "ids are in the vocabulary");
    tokenizer.decode(ids);
  };
  const std::string_view source = take_part(input);
  for (const bool special : {false, true}) check_ids(tokenizer.encode(input, {.special_tokens = special}));

  const ChatFormat format(source, "template", tokenizer);
  check_ids(format.prompt({{"user", std::string(input)}}));
  const ScoredIds chat = format.supervised({{"system", "a"}, {"user", "b"}, {"assistant", std::string(input)}});
  expect(chat.ids.size() == chat.scored.size(), "each id is scored or not");
  check_ids(chat.ids);
}

/// Two layouts and a mesh.
void layout_target(std::string_view input) {
  const Layout a = parse_layout(take_part(input)), b = parse_layout(take_part(input));
  const auto check_layout = [](const Layout& layout) {
    expect(parse_layout(to_string(layout)) == layout, "a layout is read back as it is written");
  };
  check_layout(a);
  if (a.axes().size() + (b.axes() - a.axes()).size() > Axes::capacity) throw InputError("no mesh has so many axes");
  for (const Verdict& verdict :
       {rules::add(a, b), rules::multiply(a, b), rules::einsum_to(a, b, a), rules::einsum(a, b, a.names() & b.names()),
        rules::sum_to(a, b), rules::sum(a, b.names()), rules::transpose(a, b.names())}) {
    if (verdict) check_layout(verdict.layout);
    detail::describe("rule", {to_string(a), to_string(b)}, verdict);
  }
  if (rules::reshard(a, b)) {
    const detail::ReshardPlan plan = detail::plan_reshard(a, b);
    expect((plan.empty() ? a : plan.back().result).with_reduced({}) == b.with_reduced({}), "a reshard arrives");
  }
  const Mesh mesh = Mesh::parse(input);
  expect(mesh.size() >= 1, "a mesh has a rank");
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets{{"safetensors", safetensors_target},
                                                         {"npy", npy_target},
                                                         {"table", table_target},
                                                         {"json", json_target},
                                                         {"config", config_target},
                                                         {"tokenizer", tokenizer_target},
                                                         {"layout", layout_target}};
  return targets;
}

std::string run_fuzz_target(FuzzTarget target, std::string_view input) try {
  target(input);
  return {};
} catch (const InputError& error) {
  expect(*error.what() != '\0', "a refusal has a message");
  return error.what();
}

}  // namespace tessera::test
