#include <fmt/core.h>
#include <sys/resource.h>

#include <cmath>
#include <fstream>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "io/file.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/passes.hpp"
#include "tessera/train/schedule.hpp"

namespace tessera::cli {
namespace {

/// After so many steps in a row whose gradient is not finite, a run is not going to recover.
constexpr int most_skipped_in_a_row = 10;

Schedule schedule_of(const TrainOptions& options) {
  const bool constant = options.schedule == "constant";
  if (constant && options.final_rate) throw InputError("--final-lr belongs to --schedule cosine");
  Schedule schedule = constant ? Schedule::constant(options.rate) : Schedule::cosine(options.rate, options.steps);
  schedule.warmup_steps = options.warmup.value_or(schedule.warmup_steps);
  schedule.final_rate = options.final_rate.value_or(schedule.final_rate);
  return schedule;
}

std::int64_t peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

/// One JSON object per line, flushed as it comes.
class MetricsFile {
 public:
  explicit MetricsFile(const std::string& path) : path_(path) {
    if (path.empty()) return;
    stream_.open(path);
    if (!stream_) throw InputError(fmt::format("--metrics: cannot create {}", path));
  }

  void write(const Record& record) {
    if (!path_.empty() && !(stream_ << record.line() << std::flush))
      throw Error(fmt::format("cannot write to {}", path_));
  }

 private:
  std::string path_;
  std::ofstream stream_;
};

void train_on(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options) {
  const Schedule schedule = schedule_of(options);
  const auto model = job.create(rank, options.remat);
  for (const std::string& pattern : options.freeze) freeze(*model, pattern);
  AdamW optimizer(*model, {.beta1 = options.beta1,
                           .beta2 = options.beta2,
                           .weight_decay = options.weight_decay,
                           .clip_norm = options.clip,
                           .zero1 = options.zero1});
  job.fill(*model);
  if (rank.is_first()) {
    if (!options.output.out.empty()) detail::make_folder(options.output.out);
    note(fmt::format("training {:.2f}M weights on {} rows of {} tokens, mesh {}, {}, quantization {}",
                     static_cast<double>(ParameterList(*model).weight_count()) / 1e6, data.rows(), data.length(),
                     to_string(rank.mesh()), job.options().dtype, job.options().quantization));
  }

  MetricsFile metrics(rank.is_first() ? options.metrics : "");
  const std::optional<std::uint64_t> shuffle = options.no_shuffle ? std::nullopt : std::optional(job.options().seed);
  float loss = 0;
  int skipped_in_a_row = 0;
  {
    ProgressBar bar(rank.is_first(), "step", 0, options.steps);
    for (std::int64_t step = 1; step <= options.steps; ++step) {
      const Clock::time_point start = Clock::now();
      const TokenBatch batch = data.training_batch((step - 1) * options.data.batch, options.data.batch, shuffle);
      loss = accumulate_gradients(*model, batch, options.accumulate);
      const StepResult result = optimizer.step(schedule.rate(step));
      const double speed = static_cast<double>(batch.rows * batch.length) / seconds_since(start);

      Record record;
      record.integer("step", step).number("loss", loss).number("grad_norm", result.grad_norm);
      metrics.write(
          record.number("tokens_per_s", speed).number("lr", schedule.rate(step)).flag("skipped", !result.applied));
      if (!result.applied)
        bar.note(fmt::format("step {}: the gradient is not finite, so the weights stay as they were", step));
      skipped_in_a_row = result.applied ? 0 : skipped_in_a_row + 1;
      if (skipped_in_a_row == most_skipped_in_a_row) {
        throw Error(
            fmt::format("the gradient was not finite in {} steps in a row, up to step {}", skipped_in_a_row, step));
      }
      bar.update(step, fmt::format("loss {:.4f}  {:.0f} tokens/s", loss, speed));
    }
  }
  if (!options.output.out.empty()) job.save(*model, options.output);

  Record record;
  record.number("loss", loss).integer("steps", options.steps).integer("peak_mib", peak_mebibytes());
  job.report(rank, record, fmt::format("loss {:.4f} after {} steps\n", loss, options.steps));
}

}  // namespace

void run_train(const CommonOptions& common, const TrainOptions& options) {
  const Job job(common);
  const TokenData data = job.open_data(options.data, 256);
  job.launch([&](Rank& rank) { train_on(rank, job, data, options); });
}

}  // namespace tessera::cli
