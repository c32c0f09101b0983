#pragma once
// One parameter of each kind and layout that an update rule can meet, under a loss with known gradients.

#include <cmath>
#include <memory>
#include <vector>

#include "tessera/tensor.hpp"
#include "tessera/train/adamw.hpp"

namespace tessera::test {

using AutoTensor = ShardedTensor<float, Auto>;

struct MixedModel {
  Parameter<P<"vocab@tensor embed@fsdp">> table;
  Parameter<P<"heads@tensor head_dim embed@fsdp">> query;
  Parameter<P<"embed@fsdp heads@tensor head_dim">> output;
  Parameter<P<"experts@expert mlp@tensor embed@fsdp">> experts;
  Parameter<P<"heads@tensor head_dim">> bias;

  explicit MixedModel(Rank& rank)
      : table(rank, {uneven(5), 4}, {.kind = ParameterKind::table}),
        query(rank, {2, 3, 4}, {.saved_shape = Dims{6, 4}}),
        output(rank, {4, 2, 3}, {.saved_shape = Dims{4, 6}}),
        experts(rank, {2, uneven(7), 4}, {.experts = ExpertStorage{"stacked"}}),
        bias(rank, {2, 3}, {.kind = ParameterKind::bias, .saved_shape = Dims{6}}) {}

  void visit(ParameterVisitor& visitor) const {
    visitor("table", table);
    visitor("attention.query", query);
    visitor("attention.output", output);
    visitor("experts", experts);
    visitor("attention.bias", bias);
  }

  /// The gradient of weight number `i` of any parameter is its value plus this.
  static float pull(std::size_t i, int step) { return std::sin(static_cast<float>(i * i) + static_cast<float>(step)); }

  void add_gradients(int step) const {
    for (const NamedParameter& entry : ParameterList(*this)) {
      const AutoTensor weights = entry.parameter.value();
      std::vector<float> pulls(element_count(sizes(weights.shape())));
      for (std::size_t i = 0; i < pulls.size(); ++i) pulls[i] = pull(i, step);
      const AutoTensor offsets = distribute(weights.rank(), weights.layout(), weights.shape(), pulls);
      backward(sum(weights * (0.5F * weights + offsets), weights.layout().names()));
    }
  }
};

inline std::vector<std::vector<float>> values_of(const ParameterList& parameters) {
  std::vector<std::vector<float>> values;
  for (const NamedParameter& entry : parameters) values.push_back(to_vector(entry.parameter.value()));
  return values;
}

inline std::vector<std::string> paths_of(const ParameterList& parameters) {
  std::vector<std::string> paths;
  for (const NamedParameter& entry : parameters) paths.push_back(entry.path);
  return paths;
}

inline std::shared_ptr<UpdateRule> adamw_rule() { return std::make_shared<AdamWRule>(); }

}  // namespace tessera::test
