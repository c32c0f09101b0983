#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "parameter/layer.hpp"
#include "tensor/buckets.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {

/// Sums a rank's gradients over the other ranks, a layer at a time, while the backward pass goes on.
///
/// A term is first reduce-scattered to its parameter's shard, as in FSDP, and added to the accumulator. The sum over
/// the replicas, as in data parallelism, comes once in a step. Nothing here depends on timing or on earlier steps, so
/// a resumed run adds in the same order.
class GradientSums final : public PendingGradients {
 public:
  using Owner = std::shared_ptr<ParameterState>;

  static GradientSums& of(Rank& rank);

  /// While it is set, a gradient that a backward pass has completed is also summed over the replicas.
  bool in_last_pass = false;

  /// Adds `term` to the owner's gradient, which is kept in `layout`.
  void add(const Owner& owner, const Value& term, const Layout& layout);
  /// One use of the owner has given all its terms.
  void close_use(const Owner& owner);
  /// The owner's gradient has been summed over pipeline stages, which the next backward pass must undo.
  void note_sum_over_stages(const Owner& owner) { summed_over_stages_.push_back(owner); }
  void start_pass() override;
  void finish_pass() override;
  void abandon() override;

  /// Sums these gradients over the replicas, unless that is done. Small ones share a call.
  void finish(const std::vector<Owner>& owners);

 private:
  struct Term {
    Owner owner;
    Layout layout;
    Arrival arrival{};
  };
  struct Batch {
    std::vector<Term> terms;
    std::vector<Owner> completed;  ///< Their gradients lack nothing once these terms are added.
  };

  /// One more keeps the link busy. Each holds a layer's gradients in float32.
  static constexpr std::size_t most_in_flight = 2;

  void enter_layer_of(const Owner& owner);
  void start_open_batch();
  void land_oldest_terms();
  void start_replica_sums(const std::vector<Owner>& owners);
  void land_replica_sums(std::size_t left);
  static void start(std::vector<Move> moves, std::vector<Term>& terms);

  Batch open_;
  std::vector<Move> open_moves_;
  std::int64_t open_bytes_ = 0;
  std::shared_ptr<Layer> open_layer_;
  std::deque<Batch> scattering_;
  std::deque<std::vector<Term>> summing_;
  std::vector<std::weak_ptr<ParameterState>> summed_over_stages_;
};

}  // namespace tessera::detail
