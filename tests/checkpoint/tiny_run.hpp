#pragma once

#include <functional>
#include <map>

#include "checkpoint/files.hpp"
#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/reference_files.hpp"

namespace tessera::test {

/// `--model` and `--set` for one small layer, with a vocabulary that no mesh divides.
Words tiny_model();

/// Runs `tessera`, and requires that it succeeds.
Outcome succeed(const Words& arguments);
/// Checks that it ended with `status`, and said `message`.
void check_failed(const Outcome& outcome, int status, const std::string& message);
/// A number of the result that `--json` printed.
double result(const Outcome& outcome, const std::string& key);
/// Every file below a folder, by relative path.
std::map<std::string, std::string> snapshot(const std::filesystem::path& folder);
/// Returns once `reached` holds, and fails if the process ends first.
void await(Process& process, const std::function<bool()>& reached);

/// A training run of the tiny model, shuffled and at a constant rate, with its own `--out` and `--metrics`.
struct TinyRun {
  /// The arguments, of which later ones win.
  Words train(const Words& more) const;
  Outcome run(const Words& more) const { return succeed(train(more)); }
  Outcome attempt(const Words& more) const { return run_program(train(more)); }

  /// One key of each line of the metrics, which must count the steps from 1.
  std::vector<float> metric(const std::string& key) const;
  /// The exported weights, one tensor after another.
  std::vector<float> weights() const;
  /// Checks that the losses and the exported file equal those of `other`, bit for bit.
  void check_same_as(const TinyRun& other) const;

  Words model = tiny_model();
  ScratchFolder scratch{};
  std::filesystem::path out = scratch / "run";
  std::filesystem::path checkpoints = out / "checkpoints";
  std::filesystem::path metrics = scratch / "metrics.jsonl";
};

}  // namespace tessera::test
