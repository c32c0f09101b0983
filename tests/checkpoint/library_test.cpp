#include <cmath>
#include <limits>
#include <numeric>

#include "checkpoint/files.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/formats/safetensors.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/checkpoint.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using Tensors = std::map<std::string, std::vector<float>>;

/// A user's own model, with each kind of part: uneven, empty on some ranks, replicated, scalar and tied.
struct Shapes {
  explicit Shapes(Rank& rank, std::int64_t vocabulary = 257)
      : table(rank, parse_layout("vocab@tensor embed@fsdp"), {uneven(vocabulary), 12}),
        experts(rank, parse_layout("experts@expert embed@fsdp mlp@tensor"), {2, 6, 12}),
        few(rank, parse_layout("vocab@(fsdp,tensor)"), {uneven(2)}),
        scale(rank, parse_layout("embed"), {7}),
        gain(rank, parse_layout(""), {}) {}

  void visit(ParameterVisitor& visitor) const {
    visitor("table", table);
    visitor("experts", experts);
    visitor("few", few);
    visitor("scale", scale);
    visitor("gain", gain);
    visitor("head", table);
  }

  AnyParameter table, experts, few, scale, gain;
};

/// Gives every element a number of its own, from `next` on, and returns what each parameter should then hold.
Tensors number(const ParameterList& parameters, float next = 1) {
  Tensors expected;
  for (const auto& [path, parameter, aliases] : parameters) {
    std::vector<float>& values = expected[path] = std::vector<float>(element_count(sizes(parameter.shape())));
    std::iota(values.begin(), values.end(), next);
    next += static_cast<float>(values.size());
    parameter.assign(distribute(parameter.rank(), parameter.layout(), parameter.shape(), values));
  }
  return expected;
}

Tensors values_of(const ParameterList& parameters) {
  Tensors tensors;
  for (const NamedParameter& entry : parameters) tensors[entry.path] = to_vector(entry.parameter.value());
  return tensors;
}

void save_steps(const fs::path& folder, const Mesh& mesh, const std::vector<int>& steps) {
  launch(mesh, [&](Rank& rank) {
    CheckpointFolder checkpoints(rank, folder);
    const Shapes model(rank);
    for (const int step : steps) {
      number(model, static_cast<float>(step));
      checkpoints.save(step,
                       {{{"model", model}}, {}, [](const fs::path& to) { write_bytes(to / "notes.txt", "mine"); }});
    }
  });
}

/// The message of the `Failure` that `call` throws, or else nothing.
template <class Failure, class Call>
std::string thrown(const Call& call) {
  try {
    call();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "";
}

std::string damage_of(const fs::path& checkpoint) {
  Rank rank;
  return thrown<DamagedCheckpoint>([&] { Checkpoint(checkpoint).load("model", Shapes(rank)); });
}

}  // namespace

TEST_CASE("every weight and moment returns to its global position on any mesh") {
  const std::vector<std::pair<std::string, bool>> setups{{"data=1", false},         {"tensor=4", false},
                                                         {"data=3", true},          {"data=2,tensor=3", true},
                                                         {"fsdp=2,expert=2", true}, {"data=2,fsdp=3", false}};
  const std::int64_t piece_bytes = GENERATE(40, 1000, 1 << 20);
  for (const auto& from : setups) {
    const ScratchFolder folder;
    const auto saved = on_first_rank(Mesh::parse(from.first), [&](Rank& rank) {
      const Shapes model(rank);
      const AdamW optimizer(model, {.zero1 = from.second});
      const std::pair expected{number(model), number(optimizer, 1e4)};
      CheckpointFolder(rank, folder.path(), {piece_bytes}).save(1, {{{"model", model}, {"optimizer", optimizer}}});
      return expected;
    });
    REQUIRE(saved.second.size() == 10);
    const Checkpoint checkpoint(folder / "step-1");
    for (const auto& to : setups) {
      CAPTURE(piece_bytes, from.first, to.first);
      const auto loaded = on_each_rank(Mesh::parse(to.first), [&](Rank& rank) {
        const Shapes model(rank);
        const AdamW optimizer(model, {.zero1 = to.second});
        checkpoint.load("model", model);
        checkpoint.load("optimizer", optimizer);
        return std::pair{values_of(model), values_of(optimizer)};
      });
      CHECK(std::ranges::count(loaded, saved) == std::ssize(loaded));
    }
  }
}

TEST_CASE("replicas share the writing, and each element is stored once in bounded pieces") {
  const ScratchFolder folder;
  constexpr std::int64_t piece_bytes = 480;
  const std::int64_t weights = on_first_rank({{"data", 4}}, [&](Rank& rank) {
    const Shapes model(rank);
    number(model);
    CheckpointFolder(rank, folder.path(), {piece_bytes}).save(1, {{{"model", model}}});
    return ParameterList(model).weight_count();
  });
  std::int64_t total = 0;
  for (int shard = 0; shard < 4; ++shard) {
    const SafetensorsFile file(folder / "step-1" / detail::shard_name(shard));
    std::int64_t bytes = 0;
    for (const TensorInfo& piece : file.tensors()) {
      CHECK(piece.bytes <= piece_bytes);
      bytes += piece.bytes;
    }
    CHECK(std::abs(bytes - weights) <= piece_bytes);  // A quarter of four bytes each.
    total += bytes;
  }
  CHECK(total == 4 * weights);
}

TEST_CASE("a rank reads only the pieces that overlap its part, one at a time") {
  const ScratchFolder folder;
  constexpr std::int64_t piece_bytes = 480;
  launch({{"tensor", 2}}, [&](Rank& rank) {
    const Shapes model(rank);
    number(model);
    CheckpointFolder(rank, folder.path(), {piece_bytes}).save(1, {{{"model", model}}});
  });
  fs::remove(folder / "step-1" / detail::shard_name(1));
  // A CPU rank without peers shows what rank 0 does by itself.
  struct Echo final : detail::Transport {
    std::unique_ptr<detail::Request> start(detail::Exchange exchange, Device& device) override {
      if (exchange.kind != Collective::all_reduce) throw Error("the load failed, and is telling the other ranks");
      device.run(detail::kernels::Copy{exchange.input.view(), exchange.output.view()});
      return nullptr;
    }
  };
  Rank rank({{"tensor", 2}}, 0, make_cpu_device(1), std::make_unique<Echo>());
  const Shapes model(rank);
  const std::vector<std::string> unused =
      Checkpoint(folder / "step-1").load("model", std::vector<NamedParameter>{{"table", model.table}});
  CHECK(unused == std::vector<std::string>{"experts", "few", "gain", "scale"});
  CHECK(rank.device().usage().peak_bytes <= rank.device().usage().live_bytes + piece_bytes);
  CHECK(rank.device().download<float>(model.table.value().local()).back() == 129 * 12);
}

TEST_CASE("values come back exactly, with their types") {
  const ScratchFolder folder;
  Rank rank;
  CheckpointFolder checkpoints(rank, folder.path());
  CheckpointValues values;
  values.set("least", std::numeric_limits<std::int64_t>::min()).set("third", 1.0 / 3).set("whole", 2.0);
  values.set("tiny", 5e-324).set("infinite", -std::numeric_limits<double>::infinity());
  values.set("a \"name\"\n", "línea\r\n\\").set("empty", "");
  CHECK(Checkpoint(checkpoints.save(0, {{}, values})).values().all() == values.all());

  const Checkpoint checkpoint(checkpoints.save(1, {{}, values.set("nan", std::nan(""))}));
  CHECK(std::isnan(checkpoint.values().get<double>("nan")));
  CHECK_THROWS_WITH(checkpoint.values().get<std::int64_t>("whole"), says("'whole' is a number, not an integer"));
  CHECK_THROWS_WITH(checkpoint.values().get<double>("absent"), says("no value 'absent'"));
  CHECK_THROWS_WITH(checkpoints.save(2, {{}, values.set("raw", "\xFF")}), says("'raw' is not UTF-8"));
}

TEST_CASE("parameters that do not match are refused before any changes") {
  const ScratchFolder folder;
  save_steps(folder.path(), {}, {1});
  const Checkpoint checkpoint(folder / "step-1");
  Rank rank;
  const Shapes model(rank, 256);
  const Tensors before = number(model, 50);
  const std::vector<NamedParameter> reshaped{{"scale", model.scale}, {"table", model.table}};
  CHECK_THROWS_WITH(checkpoint.load("model", reshaped), says("'table' was saved with the shape [257, 12]"));
  CHECK_THROWS_WITH(checkpoint.load("optimizer", model), says("'optimizer' has no parameter 'table'"));
  CHECK(values_of(model) == before);
}

TEST_CASE("a save that fails on one rank fails on all, leaves nothing, and can be repeated") {
  const ScratchFolder folder;
  const auto messages = on_each_rank({{"data", 3}}, [&](Rank& rank) {
    CheckpointFolder checkpoints(rank, folder.path());
    const Shapes model(rank);
    if (rank.index() != 2) initialize(model, 0);
    const std::string message = thrown<InputError>([&] { checkpoints.save(1, {{{"model", model}}}); });
    initialize(model, 0);
    checkpoints.save(2, {{{"model", model}}});
    return message;
  });
  for (const std::string& message : messages) CHECK_THAT(message, says("has no values"));
  CHECK(names_in(folder.path()) == FileNames{"step-2"});
}

TEST_CASE("a folder refuses a second user, an earlier step and ambiguous names") {
  const ScratchFolder folder;
  save_steps(folder.path(), {}, {2, 9, 10});
  Rank rank;
  CheckpointFolder checkpoints(rank, folder.path());
  CHECK(checkpoints.steps() == std::vector<std::int64_t>{2, 9, 10});
  CHECK_THROWS_WITH(CheckpointFolder(rank, folder.path()), says("another run is using this folder"));
  CHECK_THROWS_WITH(checkpoints.save(10, {}), says("would mix two runs"));

  const Shapes model(rank);
  number(model);
  CHECK_THROWS_WITH(checkpoints.save(11, {{{"a/b", model}}}), says("has a slash"));
  CHECK_THROWS_WITH(checkpoints.save(11, {{{"a", model}, {"a", model}}}), says("'a/table' is listed twice"));
  CHECK_THROWS_WITH(checkpoints.save(11, {{}, {}, [](const fs::path& to) { write_bytes(to / "manifest.jsonl", ""); }}),
                    says("cannot have the name manifest.jsonl"));
  checkpoints.keep_newest(2);
  CHECK(names_in(folder.path()) == FileNames{"step-9", "step-10"});
}

TEST_CASE("each kind of damage is found and named") {
  const ScratchFolder folder;
  save_steps(folder.path(), {{"tensor", 2}}, {1});
  const fs::path step = folder / "step-1";
  const fs::path shard = step / "shard-00001.safetensors";
  const fs::path manifest = step / "manifest.jsonl";
  REQUIRE(damage_of(step).empty());

  const auto check = [&](const fs::path& file, const std::string& message, const std::function<void()>& harm) {
    const std::string whole = read_bytes(file);
    harm();
    CHECK_THAT(damage_of(step), says(file.filename()) && says(message));
    write_bytes(file, whole);
  };
  check(shard, "does not match its checksum", [&] { flip_bit(shard, -1); });
  check(shard, "is missing", [&] { replace_in(shard, "model/table", "model/cable"); });
  check(shard, "another type or shape", [&] { replace_in(shard, "F32", "I32"); });
  check(shard, "No such file", [&] { fs::remove(shard); });
  check(shard, "bytes", [&] { fs::resize_file(shard, fs::file_size(shard) - 1); });
  check(step / "notes.txt", "does not match its checksum", [&] { flip_bit(step / "notes.txt", 0); });
  check(manifest, "does not match its checksum", [&] { replace_in(manifest, "\"step\":1", "\"step\":3"); });
  check(manifest, "cut short", [&] { fs::resize_file(manifest, read_bytes(manifest).rfind('{')); });
  check(manifest, "is empty", [&] { fs::resize_file(manifest, 0); });
  check(manifest, "partial checkpoint", [&] { fs::remove(manifest); });
  fs::rename(step, folder / "partial-step-1");
  CHECK_THAT(damage_of(folder / "partial-step-1/"), says("a save that did not finish"));
}

TEST_CASE("no changed bit of a manifest goes unnoticed, but line ends may differ") {
  const ScratchFolder folder;
  save_steps(folder.path(), {{"tensor", 2}}, {1});
  const std::string whole = read_bytes(folder / "step-1/manifest.jsonl");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string text = whole;
    text[at] ^= 1;
    CAPTURE(at);
    REQUIRE_THROWS_AS(detail::Manifest::parse(text, "manifest"), DamagedCheckpoint);
  }
  std::string windows = "\xEF\xBB\xBF";
  for (const char c : whole) windows += c == '\n' ? std::string("\r\n") : std::string(1, c);
  CHECK(detail::Manifest::parse(windows, "manifest").text() == whole);
}

TEST_CASE("a manifest that contradicts itself is refused although its checksum holds") {
  const auto fault = [](const detail::StoredTensor& tensor) {
    const detail::Manifest manifest{.tensors = {{"model/w", tensor}}};
    return thrown<DamagedCheckpoint>([&] { detail::Manifest::parse(manifest.text(), "manifest"); });
  };
  CHECK(fault({DType::float32, {{{0, 2, 4}}}, {0, 1}, {7, 7}}).empty());
  CHECK_THAT(fault({DType::float32, {{{0, 4, 4}}}, {0, 1}, {7, 7}}), says("line 2: the cuts do not rise"));
  CHECK_THAT(fault({DType::float32, {{{1, 2, 4}}}, {0, 1}, {7, 7}}), says("the cuts do not rise"));
  CHECK_THAT(fault({DType::float32, {{{0, 2, 4}}}, {0}, {7}}), says("for each piece"));
  CHECK_THAT(fault({DType::float32, {{{0, 2, 4}}}, {0, -1}, {7, 7}}), says("-1 is not a whole number"));
  CHECK_THAT(fault({DType::int32, {{{0, 2, 4}}}, {0, 1}, {7, 7}}), says("the dtype"));
  CHECK_THAT(fault({DType::float32, {{{0, 1 << 30}, {0, 1 << 30}}}, {0}, {7}}), says("too large"));
}

TEST_CASE("all ranks fall back together when one finds damage") {
  const ScratchFolder folder;
  save_steps(folder.path(), {{"tensor", 2}}, {1, 2, 3});
  flip_bit(folder / "step-3/shard-00001.safetensors", -1);
  fs::remove(folder / "step-2/manifest.jsonl");
  const auto found = on_each_rank({{"tensor", 2}}, [&](Rank& rank) {
    const Shapes model(rank);
    int damaged = 0;
    CheckpointFolder(rank, folder.path())
        .resume([&](const Checkpoint& checkpoint) { checkpoint.load("model", model); },
                [&](const DamagedCheckpoint& /*damage*/) { ++damaged; });
    return std::pair{damaged, values_of(model) == number(Shapes(rank), 1)};
  });
  CHECK(found == std::vector(2, std::pair{2, true}));
  CHECK(names_in(folder.path()) == FileNames{"step-1", "damaged-step-2", "damaged-step-3"});
}

TEST_CASE("one rank's flag reaches all, by one all-reduce") {
  const auto seen = on_each_rank({{"data", 2}, {"tensor", 2}}, [](Rank& rank) {
    const bool none = on_any_rank(rank, false);
    const bool last = on_any_rank(rank, rank.index() == 3);
    return !none && last && calls(rank, Collective::all_reduce, "data") == 2;
  });
  CHECK(seen == std::vector(4, true));
}

TEST_CASE("a checkpoint of format 1 has its known moments and values") {
  const Checkpoint checkpoint("data/checkpoint-format-1/checkpoints/step-3");
  CHECK(checkpoint.step() == 3);
  CHECK(checkpoint.values().get<std::int64_t>("rows") == 12);
  CHECK(checkpoint.values().get<double>("loss") == 2.85976505279541);
  Rank rank;
  const AnyParameter first(rank, parse_layout("embed"), {8}), second(rank, parse_layout("embed"), {8});
  checkpoint.load("optimizer", std::vector<NamedParameter>{{"first_moment.model.norm.weight", first},
                                                           {"second_moment.model.norm.weight", second}});
  CHECK(to_vector(first.value()) == std::vector{0.000892809359F, 0.000683575752F, -0.000153907851F, 0.000299058709F,
                                                0.00066111458F, 0.000160672207F, -0.0011893952F, 0.000454942143F});
  CHECK(to_vector(second.value()) == std::vector{5.1522843e-06F, 1.0290205e-06F, 7.74116188e-07F, 2.12213195e-07F,
                                                 1.04010014e-05F, 5.15229385e-06F, 4.23564143e-06F, 6.42078305e-07F});
}

TEST_CASE("a save in the background has the values of its start, and appears when it is finished") {
  const ScratchFolder folder;
  const auto right = on_each_rank({{"fsdp", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const Shapes model(rank);
    const Tensors expected = number(model);
    CheckpointFolder checkpoints(rank, folder.path());
    checkpoints.start_save(1, {{{"model", model}}});
    for (const NamedParameter& entry : ParameterList(model)) entry.parameter.assign(entry.parameter.value() * 2.0F);
    while (!checkpoints.is_written()) continue;
    const bool waited = checkpoints.steps().empty() && checkpoints.saving() == 1;
    const Checkpoint saved(checkpoints.finish_save());
    checkpoints.start_save(2, {{{"model", model}}});
    checkpoints.cancel_save();
    saved.load("model", model);
    return waited && !checkpoints.saving() && values_of(model) == expected;
  });
  CHECK(right == std::vector(4, true));
  CHECK(names_in(folder.path()) == FileNames{"step-1"});
}

TEST_CASE("ranks that do not share a folder are refused at the start") {
  const ScratchFolder on_one_host, on_another;
  const auto open = [&](Rank& rank) {
    const CheckpointFolder checkpoints(rank, (rank.index() < 2 ? on_one_host : on_another).path());
  };
  CHECK_THROWS_WITH(launch({{"data", 3}}, open), says("rank 2 does not see what rank 0 writes"));
}

}  // namespace tessera::test
