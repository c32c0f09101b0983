#include "tessera/plan/plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/console.hpp"
#include "cli/model_outline.hpp"
#include "cli/run.hpp"
#include "tessera/plan/report.hpp"
#include "tessera/quant/metrics.hpp"
#include "tessera/runtime/suggest.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::cli {
namespace {

Hardware hardware_for(const CommonOptions& common, const PlanOptions& options) {
  const std::string name = options.hardware.value_or(common.device_kind() == DeviceKind::cuda ? "h100" : "cpu");
  std::optional<Hardware> hardware = find_hardware(name);
  std::error_code ignored;
  if (!hardware && !std::filesystem::exists(name, ignored)) {
    throw InputError(fmt::format("--hardware: '{}' is not a file or one of {}{}", name,
                                 fmt::join(hardware_names(), ", "), detail::did_you_mean(name, hardware_names())));
  }
  if (!hardware) hardware = read_hardware(name);
  if (common.given.contains("--device") && hardware->kind != common.device_kind())
    throw InputError(fmt::format("--hardware {} is not of the kind that --device {} names", name, common.device));
  hardware->memory_bytes = options.memory_bytes.value_or(hardware->memory_bytes);
  return *hardware;
}

/// With `--data`, the rows are as long as `train` would make them, and carry segments if its rows would.
TokenBatch batch_for(const Job& job, DataChoice choice) {
  constexpr std::int64_t most_tokens = std::int64_t{1} << 28;
  if (choice.sources.empty()) choice.sources = {"synthetic"};
  const TokenData data = job.open_data(choice, default_training_length);
  if (choice.batch > most_tokens / data.length()) {
    throw InputError(fmt::format("a step of {} rows of {} tokens has more than the {} tokens that can be planned",
                                 choice.batch, data.length(), most_tokens));
  }
  using enum TokenBatch::Contents;
  return {.rows = choice.batch,
          .length = data.length(),
          .contents = data.batch(0, 1).has_segments() ? shape_with_segments : shape};
}

/// All that `train` does in a step but keep records.
Training training_of(const Job& job, const TrainOptions& options, const TokenBatch& batch) {
  return [job, &options, &batch](Rank& rank, const PlanSteps& run) {
    const auto model = model_to_train(rank, job, options);
    AdamW optimizer(*model, optimizer_options(options));
    initialize_as_stored(*model, job.config(), 0);
    run(*model, [&] {
      accumulate_gradients(*model, batch, options.accumulate);
      model->finish_step(optimizer.step(options.rate).applied);
      take_quantization_metrics(rank);
      on_any_rank(rank, false);
    });
  };
}

/// None if planning so many meshes in full is quick, or hardly slower.
std::optional<ShortVersions> short_versions_of(const Job& job, const TrainOptions& options, const TokenBatch& batch,
                                               std::int64_t meshes) {
  constexpr std::int64_t layers_planned_quickly = 3000;
  if (meshes * job.layers() <= layers_planned_quickly) return std::nullopt;
  Rank rank = Rank::dry_run({});
  const auto outline_of = [&](const Job& version) {
    return ModelOutline(*model_to_train(rank, version, options), version.layers());
  };
  const ModelOutline whole = outline_of(job);
  const std::optional<RepeatingLayers> layers = whole.repeating_layers();
  if (!layers || 2 * (2 * layers->first + layers->period) > job.layers()) return std::nullopt;
  const Job shorter = job.with_layers(layers->first), longer = job.with_layers(layers->first + layers->period);
  try {
    if (!outline_of(shorter).shortens(whole) || !outline_of(longer).shortens(whole)) return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // A pattern or a list names a layer that is gone.
  }
  return ShortVersions{training_of(shorter, options, batch), training_of(longer, options, batch), layers->repeats};
}

/// Before a search, which may be long.
void require_tensors(const Job& job, const PlanOptions& options) {
  if (options.draw.empty()) return;
  Rank rank = Rank::dry_run({});
  const auto model = model_to_train(rank, job, options.train);
  std::vector<std::string> known;
  for (const NamedParameter& entry : ParameterList(*model)) known.push_back(entry.path);
  for (const std::string& path : options.draw) {
    if (std::ranges::count(known, path) == 0)
      throw InputError(fmt::format("--draw: the model has no tensor '{}'{}", path, detail::did_you_mean(path, known)));
  }
}

std::string drawings(const Plan& plan, const std::vector<std::string>& paths) {
  std::string text;
  for (const PlannedTensor& tensor : plan.tensors) {
    if (std::ranges::count(paths, tensor.path) > 0)
      text += fmt::format("\n{}: {}", tensor.path, draw(plan.mesh, tensor.layout, tensor.shape));
  }
  return text;
}

double tokens_per_second(const Plan& plan, const TokenBatch& batch) {
  return static_cast<double>(batch.rows * batch.length) / plan.seconds;
}

Record headline_of(const Plan& plan, const Hardware& hardware, const TokenBatch& batch) {
  Record record;
  record.text("mesh", to_string(plan.mesh)).integer("peak_bytes_per_rank", plan.memory.peak());
  if (const std::optional<bool> fits = plan.fits(hardware)) record.flag("fits", *fits);
  record.number("step_seconds", plan.seconds);
  record.number("compute_seconds", plan.compute_seconds()).number("tokens_per_s", tokens_per_second(plan, batch));
  return record;
}

void add_traffic(Record& record, const Plan& plan) {
  std::vector<Record> collectives;
  for (const auto& [kind, axes, dtype, calls, bytes] : plan.collectives) {
    std::vector<std::string> names;
    for (const Name& axis : axes) names.push_back(to_string(axis));
    Record& entry = collectives.emplace_back().text("kind", to_string(kind)).list("axes", names);
    entry.text("dtype", to_string(dtype)).integer("calls", calls).integer("bytes", bytes);
  }
  record.list("collectives", collectives).object("collective_bytes", bytes_by_axis(plan.collectives));
}

Record record_of(const Plan& plan, const Hardware& hardware, const TokenBatch& batch) {
  Record record = headline_of(plan, hardware, batch), memory;
  memory.integer("weights", plan.memory.weights).integer("working_copies", plan.memory.working_copies);
  memory.integer("gradients", plan.memory.gradients).integer("optimizer", plan.memory.optimizer);
  record.integer("parameters", plan.parameters).integer("ranks", plan.mesh.size()).text("hardware", hardware.name);
  record.object("memory", memory.integer("activations", plan.memory.activations));
  add_traffic(record, plan);

  std::vector<Record> kernels, tensors;
  for (const auto& [name, calls, flops, seconds] : plan.kernels)
    kernels.emplace_back().text("name", name).integer("calls", calls).number("flops", flops).number("seconds", seconds);
  for (const auto& [path, layout, shape] : plan.tensors) {
    Record& entry = tensors.emplace_back().text("name", path).text("layout", to_string(layout));
    entry.list("shape", sizes(shape)).list("local_shape", shard_of(plan.mesh, 0, layout, shape).extents);
  }
  record.number("flops_per_rank", plan.flops()).list("kernels", kernels).list("tensors", tensors);
  return record;
}

std::vector<Mesh> meshes_to_try(const CommonOptions& common, int devices) {
  std::vector<Mesh> meshes = meshes_of(devices, Mesh::parse(common.mesh));
  // A `Mesh` forgets an axis of size 1, but whoever names one wants it to stay so.
  for (const Name& axis : Mesh::standard_axes - Mesh::parse(common.mesh).active_axes()) {
    if (common.mesh.find(to_string(axis)) == std::string::npos) continue;
    std::erase_if(meshes, [&](const Mesh& mesh) { return mesh.size(axis) > 1; });
  }
  return meshes;
}

std::vector<Plan> ranked(const Job& job, const PlanOptions& options, const TokenBatch& batch,
                         const Hardware& hardware) {
  const CommonOptions& common = job.options();
  const int devices = options.devices.value();
  const std::vector<Mesh> meshes = meshes_to_try(common, devices);
  const Training training = training_of(job, options.train, batch);
  ProgressBar bar(true, "mesh", 0, std::ssize(meshes));
  SearchOptions search{.threads = common.threads > 0 ? common.threads : available_threads(),
                       .on_planned = [&bar](std::int64_t done) { bar.update(done, ""); }};
  if (!options.exact) search.short_versions = short_versions_of(job, options.train, batch, std::ssize(meshes));
  std::vector<Plan> plans = rank_meshes(meshes, training, hardware, search);
  if (!plans.empty()) return plans;
  std::string reason = "--mesh leaves no axis free for them";
  try {
    if (!meshes.empty()) plan_training(meshes.front(), training, hardware);
  } catch (const LayoutError& refusal) {
    reason = fmt::format("of {} refusals, the first is {}", meshes.size(), refusal.what());
  }
  throw InputError(fmt::format("--devices: {} fits no mesh of {} devices; {}", common.model, devices, reason));
}

}  // namespace

void run_plan(const CommonOptions& given, const PlanOptions& asked) {
  PlanOptions options = asked;
  const Hardware hardware = hardware_for(given, options);
  CommonOptions common = given;
  common.choose_dtype_for(hardware.kind);
  const Job job(common, Job::Weights::unused);
  choose_balancing(options.train, job);
  require_tensors(job, options);
  const TokenBatch batch = batch_for(job, options.train.data);
  const Training training = training_of(job, options.train, batch);

  const std::vector<Plan> plans = options.devices ? ranked(job, options, batch, hardware) : std::vector<Plan>();
  const Plan plan = plan_training(plans.empty() ? Mesh::parse(common.mesh) : plans[0].mesh, training, hardware);
  const std::string drawn = drawings(plan, options.draw);
  if (common.json) {
    Record record = record_of(plan, hardware, batch);
    std::vector<Record> meshes;
    meshes.reserve(plans.size());
    for (const Plan& other : plans)
      meshes.emplace_back(headline_of(other, hardware, batch)).flag("extrapolated", other.extrapolated);
    if (options.devices) record.list("meshes", meshes);
    return print(printable(drawn) + record.line());
  }
  print(printable(fmt::format("{}{}\n{} rows of {} tokens in {}: about {:.0f} tokens/s, by estimate\n{}",
                              plans.empty() ? "" : describe(plans, hardware) + '\n', describe(plan, hardware),
                              batch.rows, batch.length, common.dtype, tokens_per_second(plan, batch), drawn)));
}

}  // namespace tessera::cli
