#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "quant/prefetcher.hpp"
#include "tensor/product.hpp"
#include "tessera/quant/parameter.hpp"

namespace tessera::detail {

/// What the handles to one parameter share.
class ParameterState : public std::enable_shared_from_this<ParameterState> {
 public:
  ParameterState(const Form& stored, const ParameterOptions& parameter_options);

  const Form form;  ///< Of the working copy, the codes and the accumulator.
  const ParameterOptions options;
  std::string name;
  Recipe recipe;
  bool trainable;

  /// How a message refers to it.
  std::string subject() const;
  bool has_values() const { return master_.has_value(); }
  /// Of the master weights, which may be split further than `form`.
  const Form& master_form() const { return master_form_; }
  /// float32, or bfloat16 if they were loaded so and never changed.
  const Value& master() const;
  void set_master(const Value& weights);
  void split_master_over(const Name& axis);
  /// This rank's master weights as float32 that nothing else refers to, for an update in place.
  Array writable_master();

  /// The working copy in `layout`, lazily.
  Value working_copy(const Layout& layout, DType compute);
  /// The codes in `layout`, lazily, with one scale for each position of `scaled`.
  Factor quantized(const Layout& layout, const Names& scaled, DType codes);

  /// The layout in which gradients are added up: a pending sum over every axis that does not split the parameter.
  Layout accumulator_layout() const;
  void accumulate(const Value& term);
  /// In the master weights' layout.
  Value finished_gradient();
  void clear_gradient() { gradient_.reset(); }

 private:
  /// Something that is derived from the master weights once per change.
  struct Derived {
    DType dtype;
    Names scaled;  ///< Of codes.
    std::optional<Factor> stored{};
    std::vector<std::shared_ptr<const Gather>> gathers{};
  };

  std::size_t find_derived(DType dtype, const Names& scaled);
  const Factor& derive(std::size_t index);
  Value lazily(std::size_t index, const Layout& layout);
  void changed();

  Form master_form_;
  std::optional<Value> master_;
  std::optional<Value> gradient_;
  std::vector<Derived> derived_;
  std::uint64_t version_ = 0;
};

}  // namespace tessera::detail
