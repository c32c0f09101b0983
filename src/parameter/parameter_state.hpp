#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "parameter/adapter.hpp"
#include "parameter/fsdp_prefetcher.hpp"
#include "quant/quantize.hpp"
#include "tessera/parameter/parameter.hpp"

namespace tessera::detail {

struct WeightTables;

/// What the handles to one parameter share.
class ParameterState : public std::enable_shared_from_this<ParameterState> {
 public:
  ParameterState(const Form& stored, const ParameterOptions& parameter_options);

  const Form form;  ///< The form of the working copy, the codes and the accumulator.
  const ParameterOptions options;
  std::string name;
  Recipe recipe;
  bool recipe_chosen = false;      ///< Tells a weight that was left unquantized on purpose from one that was forgotten.
  std::optional<Recipe> last_run;  ///< The recipe of the latest GEMM with this parameter.
  std::shared_ptr<AmaxHistory> history;
  std::shared_ptr<const WeightTables> weight_tables;  ///< How files hold it, if a registry made its model.
  std::shared_ptr<Layer> layer;                       ///< Null unless its name has a number.
  std::string path_in_layer;
  OpenUses uses;
  std::optional<Adapter> adapter;
  std::optional<Operation> factor_of;  ///< Set for an adapter's factor: the kind of GEMM that it adapts.
  bool trainable;
  bool has_codes_elsewhere = false;    ///< Another pipeline stage has loaded it as FP8 codes.
  DType assigned_as = DType::float32;  ///< What `assign` rounds to. Only an optimizer's state may be narrower.
  bool had_empty_batch = false;        ///< A batch of this step had no target, which explains a missing gradient.
  bool had_pipelined_batch = false;    ///< One of this step went through the stages, of which this may hold nothing.

  /// Null if it has none, or they are switched off.
  const Adapter* active_adapter() const { return adapter && !form.rank->tape().adapters_off ? &*adapter : nullptr; }
  /// Whether a backward pass through it gives a gradient to it or to its adapter.
  bool learns() const { return trainable || (adapter && (adapter->a.trainable() || adapter->b.trainable())); }

  void note_run(const Recipe& used) {
    if (last_run != used) last_run = used;
  }
  /// The parameter's name for error messages.
  std::string subject() const;
  bool has_values() const { return master_ || codes_; }
  /// Counts the changes to its values.
  std::uint64_t version() const { return version_; }
  /// The form of the master weights, which ZeRO-1 splits further than `form`.
  const Form& master_form() const { return master_form_; }
  /// The master weights: float32, or bfloat16 if loaded so and never changed. Codes are dequantized at each call.
  Value master() const;
  void set_master(const Value& weights);
  /// Stores the weights as these codes, given in any layout, until they change. GEMMs read the codes directly.
  void set_codes(const Codes& codes);
  /// The stored codes, if any, in the layout of `form`.
  const std::optional<Codes>& codes() const { return codes_; }
  void split_master_over(const Name& axis);
  /// This rank's master weights in the type `assigned_as`, which nothing else refers to, for an update in place.
  Array writable_master();
  /// An array for the bfloat16 working copy of the current master weights, which the caller must fill. It is null
  /// unless GEMMs have been using such a copy, and the copy is sharded as the master weights are.
  Array room_for_working_copy();

  /// As `AnyParameter::place_on_stages`.
  void place_on(std::vector<int> stages);
  /// The pipeline stages that hold it, in rising order.
  std::vector<int> stages() const;
  bool is_here() const { return is_here_; }
  /// Whether this is the first stage that holds it, which is the one that counts and saves it.
  bool is_first_held_here() const { return form.rank->stage() == (stages_.empty() ? 0 : stages_[0]); }
  /// Whether several stages each have a term of its gradient.
  bool is_shared_by_stages() const { return form.rank->tape().stages_differ && stages().size() > 1; }
  /// Undoes the sum over those stages, so that they can add further terms.
  void reopen_gradient();

  /// The working copy in `layout`, lazily.
  Value working_copy(const Layout& layout, DType compute);
  /// Codes for the master weights in `layout`, lazily. `delayed` has the range, if the calibration is delayed.
  Encoded quantized(const Layout& layout, const Encoding& encoding, const std::shared_ptr<AmaxHistory>& delayed);
  /// The codes of `quantized`, transposed in memory as tensor cores need them for the input's gradient. Once a second
  /// pass asks for them, as with microbatches, they are cached until the weights change.
  Encoded transposed_codes(const Layout& layout, const Encoding& encoding, const std::shared_ptr<AmaxHistory>& delayed);
  /// For an encoding that marks its range: 1 inside it and 0 outside, in the layout of `form`.
  Value range_mask(const Encoding& encoding, const std::shared_ptr<AmaxHistory>& delayed);
  /// The GEMM operand in `layout` if no recipe quantizes: the stored `codes()`, or else the working copy `working`.
  GemmOperand unquantized(const Value& working, const Layout& layout);

  ///@{
  /// For the prefetcher: what a gather sends, about how many bytes it gives, and this parameter's counterpart of
  /// another's gather, which is null if the two are not alike.
  Value values_for_product(std::size_t index);
  std::int64_t gathered_bytes(const Gather& gather) const;
  std::shared_ptr<const Gather> gather_like(const Gather& other);
  ///@}

  /// The layout in which gradients are added up: a pending sum over every axis that does not split the parameter.
  Layout accumulator_layout() const;
  void accumulate(const Value& term);
  /// The gradient so far, if a term in `layout` can be added to it in place. Otherwise it is null.
  Array gradient_to_add_to(const Layout& layout);
  /// The gradient, reduced over the ranks into the master weights' layout.
  Value finished_gradient();
  /// Whether there is a gradient for which that would communicate.
  bool gradient_is_pending() const;
  /// Hands over the gradient so far, which must exist.
  Value take_gradient();
  /// Whether a backward pass has reached it since the gradient was cleared.
  bool has_gradient() const { return gradient_.has_value(); }
  void clear_gradient() {
    gradient_.reset();
    taken_gradient_bytes_ = 0;
    had_empty_batch = had_pipelined_batch = is_summed_over_stages_ = false;
  }

  /// Starts to make the working copies that an update has outdated, and that need other ranks. A first use calls it.
  static void refresh_together(Rank& rank);

  /// The bytes that a parameter holds on this rank now, without gathers in flight.
  struct Footprint {
    std::int64_t weights = 0, working_copies = 0, gradient = 0;
  };
  Footprint footprint() const;

 private:
  /// Something that is derived from the weights once per change: a working copy, new codes, or else the stored ones.
  struct Derived {
    struct Made {
      Value values;
      std::optional<Codes> codes{};
      std::optional<Encoding> encoding{};  ///< Includes the delayed range that the codes were made with.
      std::optional<Value> mask{};
      Array largest{};
      std::vector<std::pair<Layout, Scales>> placed{};  ///< The scales for each layout that the codes go to.
      Arrival arriving{};                               ///< If set, it waits for the elements that `values` lacks.
    };

    DType dtype;
    std::optional<Encoding> encoding{};
    std::shared_ptr<AmaxHistory> delayed{};
    bool transposed = false;
    std::optional<Made> made{};
    std::vector<std::shared_ptr<const Gather>> gathers{};
    std::vector<Layout> placed_in{};  ///< The layouts that the codes have ever gone to.
    bool read = false;                ///< Read since the latest change.
    bool was_read = false;            ///< Read between the two latest changes.
    bool read_again = false;          ///< Ever read twice without a change in between.
  };

  std::size_t find_derived(DType dtype, const std::optional<Encoding>& encoding = {},
                           const std::shared_ptr<AmaxHistory>& delayed = {}, bool transposed = false);
  Derived::Made& derive(std::size_t index);
  std::shared_ptr<const Gather> gather_of(std::size_t index, const Layout& to);
  Scales scales_in(const Codes& codes, const Layout& layout) const;
  GemmOperand placed_codes(std::size_t index, const Layout& layout);
  void require_own(const Value& weights) const;
  Value lazily(std::size_t index, const Layout& in_use);
  void require_here() const;
  void sum_gradient_over_stages();
  void changed();
  bool is_due_together(const Derived& entry) const;

  Form master_form_;
  std::optional<Value> master_;
  std::optional<Codes> codes_;  // In place of the master weights.
  std::optional<Value> gradient_;
  std::int64_t taken_gradient_bytes_ = 0;  // While it is being summed.
  std::vector<Derived> derived_;
  std::uint64_t version_ = 0;
  bool is_listed_ = false;   // In `Tape::outdated`.
  std::vector<int> stages_;  // Empty for all.
  bool is_here_ = true, is_summed_over_stages_ = false;
};

}  // namespace tessera::detail
