#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tessera/plan/plan.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera {

/// How `TrainingPlanner::search` goes about it.
struct MeshSearch {
  bool exact = false;  ///< Plans each mesh in full. Otherwise a long search leaves some out, and extrapolates.
  /// Is told, one call at a time, how many of the meshes are done. The first call has 0.
  std::function<void(std::int64_t done, std::int64_t total)> on_progress{};
};

/// What a `ModelTrainer` with the same settings and options would take. It reads no weights, calls no hook and writes
/// nothing. The options' functions get a rank without values, and in a search several threads call them at once.
class TrainingPlanner {
 public:
  /// Opens the model's config, and the data if there is any, for the length of its rows.
  explicit TrainingPlanner(TrainSettings settings, TrainerOptions options = {}, Hardware hardware = {});

  /// The settings, with the defaults of the model and the hardware, and with the length of a row as `seq`.
  const TrainSettings& settings() const { return settings_; }
  /// The path of each of the model's parameters.
  std::vector<std::string> parameter_paths() const;

  /// A step on the settings' mesh.
  Plan plan() const;
  /// A step on another.
  Plan plan(const Mesh& mesh) const;
  /// A step on another, with these choices in place of the settings'.
  Plan plan(const Mesh& mesh, const MemoryChoices& choices) const;
  /// The meshes of so many devices that keep the axes which the settings name, as `rank_meshes` orders them. Each has
  /// the best `choices` that were found, among those that the settings leave open. Throws `InputError` if the model
  /// fits no mesh.
  std::vector<Plan> search(int devices, const MeshSearch& how = {}) const;

 private:
  /// As `ShortVersions`.
  struct ShortSources {
    ModelSource shorter, longer;
    std::int64_t repeats;
  };

  Plan plan_directly(const ModelSource& source, const Mesh& mesh, const MemoryChoices& choices, std::int64_t rows,
                     bool few_stages) const;
  Plan plan_of(const ModelSource& source, const Mesh& mesh, const MemoryChoices& choices, bool roughly) const;
  std::optional<ShortSources> short_sources() const;

  TrainSettings settings_;
  TrainerOptions options_;
  Hardware hardware_;
  ModelSource source_;
  TokenBatch batch_;  ///< Only a shape. A loader of the user's is asked for real rows instead.
};

}  // namespace tessera
