// Plans against real runs, published sizes and arithmetic.

#include <map>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/tessera.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

struct PlannedJob {
  std::string preset;
  ModelOptions model{};
  bool zero1 = false;
  std::int64_t microbatches = 1, rows = 8, length = 32;
  int layers = 2;  ///< 0 keeps all.
  std::optional<TokenBatch> own_batch{};

  Training training() const {
    ModelConfig config = find_preset(preset).value();
    if (layers > 0) ModelRegistry().apply_setting(config, "num_hidden_layers", std::to_string(layers));
    const TokenBatch batch =
        own_batch.value_or(TokenData::synthetic({.vocabulary = 256, .length = length}).batch(0, rows));
    return [config, batch, *this](Rank& rank, const PlanSteps& run) {
      const auto built = create_model(rank, config, model);
      AdamW optimizer(*built, {.zero1 = zero1});
      initialize(*built, 1);
      run(*built, [&] {
        accumulate_gradients(*built, batch, microbatches);
        built->finish_step(optimizer.step(1e-3).applied);
      });
    };
  }
};

const Hardware a_cpu = find_hardware("cpu").value();

/// Only the bytes of the tokens' exchange depend on the routing. So would its fp8 scales', on a mesh with `tensor`.
std::vector<std::string> traffic_lines(const std::vector<Traffic>& traffic) {
  std::vector<std::string> lines;
  for (const auto& [kind, axes, dtype, count, bytes] : traffic) {
    const bool ragged = kind == Collective::all_to_all && axes.contains("expert") && dtype != DType::int32;
    lines.push_back(std::string(to_string(kind)) + " " + to_string(axes) + " " + std::string(to_string(dtype)) + " " +
                    std::to_string(count) + " " + (ragged ? "" : std::to_string(bytes)));
  }
  return lines;
}

/// Hardware on which only the links take time.
Hardware only_links() {
  return {.float32_flops = 1e30,
          .memory_bytes_per_s = 1e30,
          .devices_per_node = 4,
          .node_bytes_per_s = 1000,
          .network_bytes_per_s = 10,
          .latency_seconds = 0,
          .kernel_seconds = 0,
          .efficiency = 1};
}

Plan plan_of_step(const Mesh& mesh, const Hardware& hardware, const std::function<void(Rank&)>& step) {
  const auto training = [&](Rank& rank, const PlanSteps& run) {
    run(std::vector<NamedParameter>(), [&] { step(rank); });
  };
  return plan_training(mesh, training, hardware);
}

}  // namespace

TEST_CASE("A plan has the collectives of a real step, and its memory to within a tenth") {
  const std::pair<const char*, PlannedJob> cases[] = {
      {"data=2,tensor=2", {.preset = "qwen3-tiny", .zero1 = true, .microbatches = 2}},
      {"fsdp=2,context=2", {"qwen3-tiny", {.compute = DType::bfloat16, .decoder = {.recompute = true}}}},
      {"data=3,fsdp=2", {"qwen3-tiny", {.decoder = {.recipe = Recipe::fp8_full()}}}},
      {"expert=2,tensor=2", {"qwen3-moe-tiny"}},
      {"data=2,expert=2", {"qwen3-moe-tiny", {.decoder = {.recipe = Recipe::fp8_full()}}}},
      {"fsdp=2,expert=2", {"deepseek3-nano", {.decoder = {.batch_split = true, .bias_rate = 1e-3F}}}},
      {"data=2,expert=2", {.preset = "qwen3.5-tiny", .zero1 = true, .layers = 4}}};
  for (const auto& [mesh, job] : cases) {
    CAPTURE(mesh, job.preset);
    const Training training = job.training();
    const Plan plan = plan_training(Mesh::parse(mesh), training, a_cpu);
    const auto ranks = on_each_rank(Mesh::parse(mesh), [&](Rank& rank) {
      training(rank, [&](const ParameterList& /*model*/, const std::function<void()>& step) {
        for (int i = 0; i < 3; ++i) {
          rank.communicator().reset_traffic();
          step();
        }
      });
      return std::pair(rank.communicator().traffic(), static_cast<double>(rank.device().usage().peak_bytes));
    });
    CHECK(traffic_lines(plan.collectives) == traffic_lines(ranks[0].first));
    // A thread that lags finds its transfers done by the others, and holds less.
    const double peak = std::ranges::max(ranks, {}, [](const auto& rank) { return rank.second; }).second;
    CAPTURE(plan.memory.peak(), peak);
    CHECK(std::abs(static_cast<double>(plan.memory.peak()) - peak) <= 0.1 * peak);
  }
}

TEST_CASE("A plan tells the kinds of memory apart") {
  PlannedJob job{.preset = "qwen3-tiny", .microbatches = 2, .rows = 16};
  const Plan plain = plan_training({{"data", 4}}, job.training());
  const std::int64_t floats = 4 * plain.parameters;
  CHECK(plain.memory.weights == floats);
  CHECK(plain.memory.working_copies == 0);
  CHECK(plain.memory.gradients == floats);
  CHECK(plain.memory.optimizer - 2 * floats >= 0);
  CHECK(plain.memory.optimizer - 2 * floats < 1000);  // The rotary frequencies.

  job.zero1 = true;
  job.model.compute = DType::bfloat16;
  const Plan split = plan_training({{"data", 4}}, job.training());
  CHECK(split.memory.weights == floats / 4);
  CHECK(std::abs(split.memory.working_copies - floats / 2) < floats / 100);  // Norms' scales stay float32.

  job.length *= 64;
  const Plan longer = plan_training({{"data", 4}}, job.training());
  CHECK(longer.memory.activations > 20 * split.memory.activations);
  CHECK(longer.memory.optimizer == split.memory.optimizer);
}

TEST_CASE("With the length split, a plan has the attention of the rank with the last queries") {
  const PlannedJob job{"qwen3-tiny"};
  const auto attention_on = [&](const Mesh& mesh) {
    double flops = 0;
    for (const PlannedKernel& kernel : plan_training(mesh, job.training(), a_cpu).kernels)
      flops += kernel.name.starts_with("Attention") ? kernel.flops : 0;
    return flops;
  };
  // On average, a query of the second half sees (3 length + 2) / 4 keys, and any query (length + 1) / 2.
  const auto length = static_cast<double>(job.length);
  CHECK(std::abs(attention_on({{"context", 2}}) / attention_on({{"data", 2}}) - (3 * length + 2) / (2 * length + 2)) <
        1e-9);
}

TEST_CASE("Every preset plans, with the number of parameters that is published") {
  // Of the language model, without modules for multi-token prediction.
  const std::map<std::string, std::int64_t> published{{"llama2-7b", 6'738'415'616},
                                                      {"qwen3-0.6b", 596'049'920},
                                                      {"qwen3-1.7b", 1'720'574'976},
                                                      {"qwen3-4b", 4'022'468'096},
                                                      {"qwen3-8b", 8'190'735'360},
                                                      {"qwen3-14b", 14'768'307'200},
                                                      {"qwen3-32b", 32'762'123'264},
                                                      {"qwen3-30b-a3b", 30'532'122'624},
                                                      {"qwen3-235b-a22b", 235'093'634'560},
                                                      {"qwen3-480b-a35b", 480'154'875'392},
                                                      {"deepseek2-16b", 15'706'484'224},
                                                      {"deepseek2-236b", 235'741'434'880},
                                                      {"deepseek3-671b", 671'026'404'352},
                                                      {"qwen3-next-80b-a3b", 79'674'391'296},
                                                      {"qwen3.5-35b-a3b", 34'660'610'688},
                                                      {"qwen3.5-397b-a17b", 396'346'350'336},
                                                      {"qwen2.5-0.5b", 494'032'768},
                                                      {"qwen2.5-1.5b", 1'543'714'304},
                                                      {"qwen2.5-3b", 3'085'938'688},
                                                      {"qwen2.5-7b", 7'615'616'512},
                                                      {"qwen2.5-14b", 14'770'033'664},
                                                      {"qwen2.5-32b", 32'763'876'352},
                                                      {"qwen2.5-72b", 72'706'203'648},
                                                      {"deepseek-r1-distill-qwen-1.5b", 1'777'088'000},
                                                      {"deepseek-r1-distill-qwen-7b", 7'615'616'512},
                                                      {"mistral-7b-v0.1", 7'241'732'096},
                                                      {"mistral-7b-v0.3", 7'248'023'552},
                                                      {"mistral-nemo-12b", 12'247'782'400},
                                                      {"mistral-small-24b", 23'572'403'200},
                                                      {"gemma3-270m", 268'098'176},
                                                      {"gemma3-1b", 999'885'952},
                                                      {"gemma3-4b", 3'880'263'168},
                                                      {"gemma3-12b", 11'766'034'176},
                                                      {"gemma3-27b", 27'009'346'304},
                                                      {"kimi-k2-1t", 1'026'408'209'408}};
  for (const std::string& name : preset_names()) {
    INFO(name);
    const Plan plan = plan_training({{"fsdp", 2}, {"expert", 2}}, PlannedJob{.preset = name, .layers = 0}.training());
    CHECK(plan.flops() > 0);
    const auto known = std::ranges::find_if(published, [&](const auto& size) { return name.starts_with(size.first); });
    CHECK((known != published.end()) == preset_hub_id(name).has_value());
    if (known != published.end()) CHECK(plan.parameters == known->second);
  }
}

TEST_CASE("A kernel takes as long as its arithmetic, its memory traffic or its launch") {
  const Hardware hardware{.float32_flops = 1e3,
                          .bfloat16_flops = 4e3,
                          .memory_bytes_per_s = 1e4,
                          .kernel_seconds = 0.01,
                          .efficiency = 0.5};
  const auto seconds = [&](const auto& step) { return plan_of_step({}, hardware, step).seconds; };
  const auto product_in = [](DType dtype) {
    return [dtype](Rank& rank) {
      const detail::View square = rank.device().empty(dtype, {10, 10}).view();
      rank.device().run(detail::kernels::Gemm{{square}, {square}, square});
    };
  };
  CHECK(std::abs(seconds(product_in(DType::float32)) - 4) < 1e-9);
  CHECK(std::abs(seconds(product_in(DType::bfloat16)) - 1) < 1e-9);
  CHECK(std::abs(seconds([](Rank& rank) { rank.device().full(DType::float32, {1000}, 0); }) - 0.8) < 1e-9);
  CHECK(std::abs(seconds([](Rank& rank) { rank.device().full(DType::float32, {1}, 0); }) - 0.01) < 1e-9);
}

TEST_CASE("A transfer takes as long as its slower link, and hides behind kernels until it is waited for") {
  const Mesh mesh{{"data", 2}, {"tensor", 4}};
  const auto floats = [](Rank& rank) { return rank.device().empty(DType::float32, {200}); };
  const auto seconds = [&](const auto& step) { return plan_of_step(mesh, only_links(), step).seconds; };
  const auto gather_over = [&](const Axes& axes) {
    return seconds([&](Rank& rank) { rank.communicator().all_gather(floats(rank), axes).wait(); });
  };
  CHECK(std::abs(gather_over({"tensor"}) - 3 * 800 / 1000.0) < 1e-9);
  CHECK(std::abs(gather_over({"data"}) - 800 / 10.0) < 1e-9);
  // Seven of the eight parts pass each link of a ring, and there is a ring through each of a node's four ports.
  CHECK(std::abs(gather_over({"data", "tensor"}) - 7 * 800 / 4.0 / 10) < 1e-9);
  const auto exchange = [&](Rank& rank) { rank.communicator().all_to_all(floats(rank), {"data", "tensor"}).wait(); };
  CHECK(std::abs(seconds(exchange) - 400 / 10.0) < 1e-9);

  Hardware slow = only_links();
  slow.kernel_seconds = 50;
  const Plan overlapped = plan_of_step(mesh, slow, [&](Rank& rank) {
    Transfer transfer = rank.communicator().all_gather(floats(rank), {"data"});
    rank.device().full(DType::float32, {1}, 0);
    transfer.wait();
  });
  CHECK(std::abs(overlapped.seconds - 80) < 1e-9);
  CHECK(overlapped.compute_seconds() == 50);
}

TEST_CASE("Meshes are ranked by time if they fit, and left out if the model refuses them") {
  CHECK(meshes_of(12).size() == 75);
  CHECK(meshes_of(8, {{"tensor", 4}}).size() == 4);
  CHECK_THROWS_WITH(meshes_of(6, {{"tensor", 4}}), says("no multiple"));

  const Training training = PlannedJob{.preset = "qwen3-tiny", .rows = 12, .layers = 1}.training();
  Hardware hardware = a_cpu;
  hardware.memory_bytes = plan_training({{"data", 6}}, training, hardware).memory.peak() - 1;
  const std::vector<Plan> plans = rank_meshes(meshes_of(6), training, hardware, {.threads = 2});
  std::vector<std::string> found;
  found.reserve(plans.size());
  for (const Plan& plan : plans) found.push_back(to_string(plan.mesh));
  // Three divides nothing but the batch.
  CHECK_THAT(found, Catch::Matchers::UnorderedEquals(std::vector<std::string>{
                        "data=6", "data=3,fsdp=2", "data=3,context=2", "data=3,expert=2", "data=3,tensor=2"}));
  const auto too_large =
      std::ranges::find_if(plans, [&](const Plan& plan) { return plan.memory.peak() > hardware.memory_bytes; });
  REQUIRE(too_large - plans.begin() >= 2);
  CHECK(std::ranges::is_sorted(plans.begin(), too_large, {}, &Plan::seconds));
  CHECK(std::ranges::count(too_large, plans.end(), Mesh{{"data", 6}}, &Plan::mesh) == 1);

  const auto reads = [](Rank& rank, const PlanSteps& /*run*/) { item(zeros<float, P<"">>(rank, {})); };
  CHECK_THROWS_WITH(rank_meshes(meshes_of(4), reads, hardware, {.threads = 2}), says("holds no values"));
  CHECK_THROWS_WITH(plan_training({}, [](Rank& /*rank*/, const PlanSteps& /*run*/) {}), says("must call `run` once"));
}

TEST_CASE("A batch that is only a shape plans as one with ids does, and is refused where there are values") {
  using enum TokenBatch::Contents;
  PlannedJob job{"deepseek3-nano", {.decoder = {.batch_split = true, .prediction_weight = 0.1F}}, false, 2};
  const auto described = [&](const TokenBatch& batch) {
    job.own_batch = batch;
    const Plan plan = plan_training({{"context", 2}, {"expert", 2}}, job.training(), a_cpu);
    return std::pair(describe(plan, a_cpu), plan.memory.peak());
  };
  const std::vector<std::int32_t> same(std::size_t{12} * 16);
  const auto plain = described({12, 16, same, same}), segmented = described({12, 16, same, same, same});
  CHECK(plain != segmented);
  CHECK(described({.rows = 12, .length = 16, .contents = shape}) == plain);
  CHECK(described({.rows = 12, .length = 16, .contents = shape_with_segments}) == segmented);
  const auto really = [&](Rank& rank) {
    job.training()(rank, [](const ParameterList& /*model*/, const std::function<void()>& step) { step(); });
    return 0;
  };
  CHECK_THROWS_WITH(on_first_rank(Mesh(), really), says("has only a shape"));
  job.microbatches = 1;
  job.model.decoder.batch_split = false;
  CHECK_THROWS_WITH(described({.rows = 12, .length = 16}), says("has 0 inputs"));
}

TEST_CASE("A search from short versions finds the best meshes of a full one, and is close on the others") {
  const auto with_layers = [](int layers) {
    const ModelOptions model{.decoder = {.recompute = true}};
    return PlannedJob{.preset = "qwen3-moe-tiny", .model = model, .zero1 = true, .layers = layers}.training();
  };
  Hardware hardware = a_cpu;
  hardware.memory_bytes = plan_training({{"data", 4}}, with_layers(9), hardware).memory.peak() - 1;
  const std::vector<Plan> full = rank_meshes(meshes_of(4), with_layers(9), hardware);
  const std::vector<Plan> quick =
      rank_meshes(meshes_of(4), with_layers(9), hardware,
                  {.short_versions = {{with_layers(4), with_layers(5), 5}}, .confirmed = 2});
  REQUIRE(quick.size() == full.size());
  for (const int i : {0, 1}) CHECK(describe(quick[i], hardware) == describe(full[i], hardware));
  CHECK(quick.back().extrapolated);
  CHECK_THAT(describe(quick, hardware), says("~ is extrapolated"));
  for (const Plan& plan : quick) {
    INFO(to_string(plan.mesh));
    const Plan& exact = *std::ranges::find(full, plan.mesh, &Plan::mesh);
    CHECK(plan.parameters == exact.parameters);
    CHECK(traffic_lines(plan.collectives) == traffic_lines(exact.collectives));
    CHECK(plan.flops() == exact.flops());
    CHECK(std::abs(plan.seconds / exact.seconds - 1) < 0.02);
    CHECK(plan.memory.peak() <= exact.memory.peak());
    CHECK(plan.memory.peak() > exact.memory.peak() * 9 / 10);
  }
}

TEST_CASE("A drawing names the ranks that hold each part") {
  CHECK(draw({{"data", 2}, {"fsdp", 2}, {"tensor", 2}}, P<"mlp@tensor embed@(fsdp,expert)">::layout, {uneven(5), 8}) ==
        "the ranks that hold each part of [5, 8] as [mlp@tensor embed@fsdp], which is not split over data\n"
        "           | embed 0:4  | embed 4:8\n"
        "  mlp 0:3  | 0 4        | 2 6\n"
        "  mlp 3:5  | 1 5        | 3 7\n");
  const std::string large = draw({{"data", 8}, {"fsdp", 64}}, P<"embed@fsdp">::layout, {64});
  CHECK(std::ranges::count(large, '\n') == 11);
  CHECK_THAT(large, says("embed 63:64  | 63 127 ... 511"));
}

TEST_CASE("A hardware file changes a built-in description, and its slips are named") {
  const ScratchFolder folder;
  const Hardware read =
      read_hardware(folder.write("own.json", R"({"like": "a100", "devices_per_node": 4e0, "efficiency": 0.5})"));
  CHECK(read.bfloat16_flops == 312e12);
  CHECK(read.devices_per_node == 4);
  CHECK(read.efficiency == 0.5);
  for (const auto& [text, cause] :
       std::map<std::string, std::string>{{R"({"efficency": 1})", "did you mean 'efficiency'"},
                                          {R"({"efficiency": 70})", "at most 1"},
                                          {R"({"name": "ours", "fp8_flops": 0})", "above 0"},
                                          {R"({"fp8_flops": "fast"})", "not a number"},
                                          {R"({"memory_bytes": "80GiB"})", "whole number"},
                                          {R"({"kind": "tpu"})", "\"cpu\" or \"cuda\""},
                                          {R"({"like": "b200"})", "h100"},
                                          {"[]", "not a JSON object"}}) {
    CHECK_THROWS_WITH(read_hardware(folder.write("bad.json", text)), says("bad.json") && says(cause));
  }
}
