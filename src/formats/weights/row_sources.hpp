#pragma once
// Where an export gets the rows of parameters: from files, or from the ranks.

#include <map>
#include <vector>

#include "formats/weights/export_plan.hpp"
#include "formats/weights/weight_source.hpp"

namespace tessera::detail {

/// The `count` rows of `parts` as one float32 matrix.
Array widened_rows(Device& device, const std::vector<WeightRows>& parts, std::int64_t count, std::int64_t width);

class RowSource {
 public:
  virtual ~RowSource() = default;

  /// Makes ready the rows of one tensor, and lets go of the last one's. Every rank must call it.
  virtual void prepare(const PlannedTensor& /*tensor*/) {}
  /// Rows of that tensor, in one or more parts. Only a rank that writes calls it.
  virtual std::vector<WeightRows> read(const RowRun& run) const = 0;
};

class RowsOfFiles : public RowSource {
 public:
  explicit RowsOfFiles(std::vector<WeightSource> sources) : sources_(std::move(sources)) {}

  std::vector<WeightRows> read(const RowRun& run) const override {
    return sources_[run.parameter].rows(run.first, run.count);
  }

 private:
  std::vector<WeightSource> sources_;
};

/// Gathers the parameters themselves or, if there is a `fill`, twins that it gives values to.
class RowsOfRanks : public RowSource {
 public:
  /// The twins are made on `rank`, which is the parameters' own or else the only one of its mesh.
  RowsOfRanks(Rank& rank, ParameterList parameters, FillParameters fill)
      : rank_(rank), parameters_(std::move(parameters)), fill_(std::move(fill)) {}

  void prepare(const PlannedTensor& tensor) override;
  std::vector<WeightRows> read(const RowRun& run) const override;

 private:
  struct Gathered {
    Matrices matrices;
    Array elements;
    ScaleBlock block{};
    std::vector<float> scales{};  ///< If the elements are codes, a grid of scales for each matrix.
  };

  Gathered gathered(const NamedParameter& entry, DType wanted) const;
  static Gathered gathered_in_stage(const AnyParameter& parameter, DType wanted);

  Rank& rank_;
  ParameterList parameters_;
  FillParameters fill_;
  std::map<std::size_t, Gathered> held_;
  DType held_for_ = DType::float32;
};

}  // namespace tessera::detail
