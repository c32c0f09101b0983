// Distillation from a frozen teacher, on two ranks unless --mesh says otherwise. Neither model's logits are stored.
//
//   distillation train|plan TEACHER --model=STUDENT --data=FILE [--out=DIR --resume] [--OPTION=VALUE]...
//
// The options are those of `tessera train`. The two models must have the same tokenizer.

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

constexpr float temperature = 2;

int main(int argc, char** argv) try {
  const std::string mode = argc > 2 ? argv[1] : "";
  if (mode != "train" && mode != "plan") throw InputError("usage: distillation train|plan TEACHER --OPTION=VALUE...");
  TrainSettings settings;
  settings.mesh = "fsdp=2";
  for (int i = 3; i < argc; ++i) settings.set(argv[i]);

  ModelSettings of_teacher;
  of_teacher.model = argv[2];
  of_teacher.mesh = settings.mesh;
  of_teacher.device = settings.device;
  of_teacher.dtype = settings.dtype;
  const ModelSource teacher(of_teacher, {.reporter = Reporter::to_stderr(), .fetch_weights = mode == "train"});

  TrainerOptions options{.source = {.reporter = Reporter::to_stderr()}, .catch_signals = true};
  // A run does not resume with another teacher or temperature by accident.
  options.identity = {{"the teacher", *of_teacher.model + " in " + *teacher.settings().dtype},
                      {"the temperature", std::to_string(temperature)}};
  // Each rank loads its part of the teacher, which `infer` runs without gradients.
  options.objective = [&](const LanguageModel& student) -> Objective {
    const std::shared_ptr<const LanguageModel> frozen = teacher.load(student.rank());
    return [frozen](const ModelOutput& output) {
      const auto divergence = output.kl_divergence(frozen->infer(output.batch()), temperature);
      return divergence * (temperature * temperature / output.batch().mean_divisor());
    };
  };
  options.hooks.after_step = [](const RunState& run, StepReport& step) {
    if (run.model.rank().is_first()) std::printf("step %d: loss %.6f\n", static_cast<int>(run.step), step.loss);
  };

  if (mode == "plan") {
    const Hardware hardware = find_hardware(settings.device_kind() == DeviceKind::cuda ? "h100" : "cpu").value();
    std::puts(describe(TrainingPlanner(settings, options, hardware).plan(), hardware).c_str());
  } else {
    ModelTrainer(settings, options).run();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
