#pragma once
// Every differentiable operation, in auto mode, so that one compiled case serves any layouts.

#include <functional>
#include <string>
#include <vector>

#include "tessera/tensor.hpp"

namespace tessera::test {

using Any = ShardedTensor<float, Auto>;

/// What an operation's case may draw at random, the same on every rank.
struct Choices {
  virtual ~Choices() = default;
  virtual Layout layout(const Names& names) = 0;
};

struct Operation {
  std::string name;
  std::vector<Names> operands;
  std::function<Any(const std::vector<Any>&, Choices&)> run;
  /// Explicit mode's verdict on the operands' layouts, if the case is one operation that then moves no data.
  std::function<Verdict(const std::vector<Layout>&)> local_rule{};
};

const std::vector<Operation>& operations();

/// The extent that the cases give a dimension.
Shape shape_of(const Names& names);

}  // namespace tessera::test
