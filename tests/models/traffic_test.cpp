// What a step sends and holds.

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tensor/tape.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

const DenseConfig workload{.vocab_size = 8192,
                           .hidden_size = 512,
                           .intermediate_size = 1536,
                           .layers = 6,
                           .heads = 8,
                           .kv_heads = 4,
                           .head_dim = 64,
                           .tied_head = false};

/// The layouts of everything that `result` was computed from, each once, in the order of their first use.
std::vector<std::string> activation_layouts(const ShardedTensor<float, Auto>& result) {
  std::vector<const detail::Node*> nodes{result.untyped().node().get()};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& input : nodes[i]->inputs) {
      const bool is_activation = input && !input->inputs.empty();
      if (is_activation && std::ranges::count(nodes, input.get()) == 0) nodes.push_back(input.get());
    }
  }
  std::ranges::sort(nodes, {}, &detail::Node::order);
  std::vector<std::string> layouts;
  for (const detail::Node* node : nodes) {
    const std::string layout = to_string(node->gradient_layout.gradient());
    if (std::ranges::count(layouts, layout) == 0) layouts.push_back(layout);
  }
  return layouts;
}

std::string dump(const GoldenCase& golden) {
  const Mesh mesh = Mesh::parse("data=2,fsdp=2,context=2,expert=2,tensor=2");
  Rank rank = Rank::dry_run(mesh);
  ModelConfig config = golden.config;
  ModelRegistry().apply_setting(config, "num_hidden_layers", "1");
  config.set("first_k_dense_replace", "0");
  const auto model = create_model(rank, config, {.decoder = {.balance_weight = 0}});
  initialize(*model, 1);
  std::ostringstream text;
  text << "One layer, 8 rows of 32 tokens, on the first rank of " << to_string(mesh) << "\n\nparameters\n";
  for (const NamedParameter& entry : ParameterList(*model)) {
    text << "  " << entry.path << " " << to_string(sizes(entry.parameter.shape())) << ": "
         << to_string(entry.parameter.layout()) << "\n";
  }
  text << "\nactivations\n";
  for (const std::string& layout : activation_layouts(model->summed_loss(golden.data.batch(0, 8))))
    text << "  [" << layout << "]\n";

  for (const Recipe& recipe : {Recipe(), Recipe::fp8_full()}) {
    quantize(*model, recipe);
    AdamW optimizer(*model);
    for (int step = 0; step < 3; ++step) {
      rank.communicator().reset_traffic();
      accumulate_gradients(*model, golden.data.batch(0, 8));
      model->finish_step(optimizer.step(1e-3).applied);
    }
    text << "\ncollectives per step, quantization " << recipe.name << "\n";
    std::set<std::string> lines;
    for (const Traffic& entry : rank.communicator().traffic()) {
      std::ostringstream line;
      line << "  " << to_string(entry.kind) << " of " << to_string(entry.dtype) << " over " << to_string(entry.axes)
           << ": " << entry.calls << " calls, " << entry.bytes << " bytes\n";
      lines.insert(line.str());
    }
    for (const std::string& line : lines) text << line;
  }
  return text.str();
}

}  // namespace

TEST_CASE("Layouts and collectives are as recorded") {
  const std::string name = GENERATE("llama", "qwen3", "llama_biased", "qwen3_moe", "qwen3_custom_moe", "deepseek_v2",
                                    "deepseek_v3", "qwen3_5_moe");
  const std::string actual = dump(GoldenCase(name));
  const std::string recorded = "data/sharding_dumps/" + name + ".txt";
  const std::filesystem::path fresh = std::filesystem::path(TESSERA_TEST_OUTPUT) / (name + ".txt");
  std::ofstream(fresh) << actual;
  INFO("If the change is meant, copy " << fresh << " to tests/" << recorded);
  CHECK(actual == read_bytes(recorded));
}

TEST_CASE("A step reduces each gradient over data once, however many microbatches it has") {
  const std::int64_t microbatches = GENERATE(1, 8);
  const bool zero1 = GENERATE(false, true);
  const GoldenCase golden("qwen3");
  const auto [bytes, gradient_bytes] = on_first_rank({{"data", 2}}, [&](Rank& rank) {
    const auto model = load_model(rank, golden.folder);
    AdamW optimizer(*model, {.zero1 = zero1});
    for (int step = 0; step < 2; ++step) {
      rank.communicator().reset_traffic();
      accumulate_gradients(*model, golden.data.batch(0, 16), microbatches);
      optimizer.step(1e-3);
    }
    std::map<Collective, std::int64_t> sent;
    for (const Traffic& entry : rank.communicator().traffic()) sent[entry.kind] += entry.bytes;
    return std::pair(sent, 4 * ParameterList(*model).weight_count());
  });
  constexpr std::int64_t loss_and_norm = 8;
  CHECK(bytes == (zero1 ? decltype(bytes){{Collective::all_reduce, loss_and_norm},
                                          {Collective::reduce_scatter, gradient_bytes / 2},
                                          {Collective::all_gather, gradient_bytes / 2}}
                        : decltype(bytes){{Collective::all_reduce, gradient_bytes + loss_and_norm}}));
}

TEST_CASE("A block costs one all-gather and one reduce-scatter over tensor, mirrored backward") {
  Rank rank = Rank::dry_run({{"tensor", 4}});
  const Qwen3<> model(rank, workload);
  initialize(model, 1);
  backward(model.summed_loss(random_batch(1, 64)));
  constexpr std::int64_t blocks = 12, embedding_and_head = 1, loss_statistics = 1;
  CHECK(calls(rank, Collective::all_gather, "tensor") == 2 * (blocks + embedding_and_head) + loss_statistics);
  CHECK(calls(rank, Collective::reduce_scatter, "tensor") == 2 * (blocks + embedding_and_head));
  CHECK(rank.communicator().traffic().size() == 2);
}

TEST_CASE("ZeRO-1 quarters the optimizer's state on data=4, and FSDP the weights too on fsdp=4") {
  struct Bytes {
    double weights = 0, moments = 0, between_steps = 0;
  };
  const auto measure = [](const Mesh& mesh, bool zero1) {
    return on_each_rank(mesh, [&](Rank& rank) {
      const auto live = [&rank] { return static_cast<double>(rank.device().usage().live_bytes); };
      const Qwen3<> model(rank, workload);
      AdamW optimizer(model, {.zero1 = zero1});
      Bytes bytes{.moments = live()};
      initialize(model, 1);
      bytes.weights = live() - bytes.moments;
      accumulate_gradients(model, random_batch(4, 4));
      optimizer.step(1e-3);
      bytes.between_steps = live();
      return bytes;
    });
  };
  const Bytes whole = measure({}, false)[0];
  CHECK(whole.between_steps > 27e6 * 12);
  for (const auto& [mesh, zero1] : {std::pair{"data=4", true}, {"fsdp=4", false}}) {
    for (const Bytes& part : measure(Mesh::parse(mesh), zero1)) {
      INFO(mesh);
      CHECK(std::abs(4 * part.moments / whole.moments - 1) < 0.1);
      CHECK(std::abs(4 * part.weights / whole.weights - 1) < 0.1);
      CHECK(std::abs(4 * part.between_steps / whole.between_steps - 1) < 0.1);
    }
  }
}

TEST_CASE("FSDP gathers ahead of use, and holds only a few gathered weights") {
  Rank rank = Rank::dry_run({{"fsdp", 8}});
  std::vector<Parameter<P<"out in@fsdp">>> weights;
  for (int i = 0; i < 32; ++i) weights.emplace_back(rank, Shape{512, 512}).initialize(i);
  const auto gathers_after_each_product = [&] {
    rank.communicator().reset_traffic();
    std::vector<std::int64_t> counts;
    auto x = track(zeros<float, P<"row@fsdp in">>(rank, {8, 512}));
    for (const auto& weight : weights) {
      x = rename<"out", "in">(einsum<"row out">(x, weight.as<P<"out in | reduced(fsdp)">>()));
      counts.push_back(calls(rank, Collective::all_gather, "fsdp"));
    }
    backward(x, detach(x));
    for (const auto& weight : weights) weight.clear_gradient();
    return counts;
  };
  CHECK(gathers_after_each_product()[0] == 1);
  const std::vector<std::int64_t> later = gathers_after_each_product();
  CHECK(later[0] == 3);
  CHECK(later[31] == 34);
  CHECK(calls(rank, Collective::all_gather, "fsdp") == 63);     // The last weight stays for its gradient.
  CHECK(rank.device().usage().peak_bytes < (4 + 4 + 6) << 20);  // Shards, their gradients, and 6 of 32 whole weights.
}

TEST_CASE("Under the batch split, each exchange of rows but the last in each pass has a product beside it") {
  const std::int64_t layers = GENERATE(1, 2, 5);
  const auto exposed = [layers](bool split) {
    Rank rank = Rank::dry_run({{"expert", 2}});
    const DeepSeek<> model(rank, {.base = {.layers = layers}, .dense_layers = 0}, {.batch_split = split});
    initialize(model, 1);
    const auto timeline = std::make_shared<Timeline>();
    rank.device().record_to(timeline);
    accumulate_gradients(model, random_batch(4, 16));
    // A transfer is noted when its wait ends, so only the order of events matters here, not how long they took.
    std::vector<double> products;
    std::pair<std::int64_t, std::int64_t> idle_and_all;
    for (const Timeline::Span& span : timeline->spans) {
      if (span.name.ends_with("Gemm")) products.push_back(span.start);
      if (span.track != Timeline::Track::transfer || !span.name.starts_with("all-to-all") ||
          span.name.find("float32") == std::string::npos)
        continue;
      idle_and_all.first += products.back() < span.start ? 1 : 0;
      idle_and_all.second += 1;
    }
    return idle_and_all;
  };
  CHECK(exposed(false) == std::pair(4 * layers, 4 * layers));
  CHECK(exposed(true).second == 8 * layers);
  CHECK(exposed(true).first <= 2);
}

TEST_CASE("Every preset builds, and trims to a few layers") {
  for (const std::string& name : preset_names()) {
    INFO(name);
    ModelConfig config = find_preset(name).value();
    Rank rank = Rank::dry_run({{"fsdp", 2}, {"expert", 2}});
    const std::int64_t weights = ParameterList(*create_model(rank, config)).weight_count();
    if (name == "deepseek3-671b") CHECK(weights / 1'000'000'000 == 671);
    if (name == "qwen3-235b-a22b") CHECK(weights / 1'000'000'000 == 235);
    if (name == "qwen3-0.6b") CHECK(weights == 596'049'920);

    config.set("num_hidden_layers", "4");
    config.set("first_k_dense_replace", "2");
    const auto model = create_model(rank, config);
    initialize(*model, 1);
    accumulate_gradients(*model, random_batch(4, 8));
    CHECK(rank.device().usage().product_flops > 0);
  }
}

TEST_CASE("Recomputing keeps one layer's activations, not all") {
  const auto activations = [](bool recompute) {
    Rank rank = Rank::dry_run({});
    const Qwen3<> model(rank, workload, {.recompute = recompute});
    initialize(model, 1);
    const std::int64_t weights = rank.device().usage().live_bytes;
    backward(model.summed_loss(random_batch(32, 512)));
    return rank.device().usage().peak_bytes - weights;
  };
  CHECK(activations(true) < activations(false) * 2 / 5);
}
