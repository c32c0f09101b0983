#pragma once
// The sizes and the routing of an MoE layer.

#include <cstdint>
#include <vector>

namespace tessera {

/// How a token's experts are chosen and weighted.
struct RouterConfig {
  /// How the router's logits become scores.
  enum class Scoring : std::uint8_t {
    softmax,        ///< Over all experts, as in Qwen and DeepSeek-V2. A group's score is its best.
    biased_sigmoid  ///< DeepSeek-V3's: a bias helps choose but not weigh, and a group's score is its two best.
  };

  std::int64_t experts = 8;            ///< The number of routed experts, over all ranks.
  std::int64_t top_k = 2;              ///< Experts per token.
  Scoring scoring = Scoring::softmax;  ///< Also decides whether there is a bias.
  bool normalize = true;               ///< Divides a token's weights by their sum.
  float scaling = 1;                   ///< Multiplies the weights.
  std::int64_t groups = 1;             ///< The experts form so many groups of consecutive ones.
  std::int64_t kept_groups = 1;        ///< A token chooses within so many of the best groups.

  friend bool operator==(const RouterConfig&, const RouterConfig&) = default;
};

/// How many tokens chose each expert, over all ranks.
using ExpertLoad = std::vector<std::int64_t>;

/// An MoE layer.
struct ExpertsConfig {
  RouterConfig router{};           ///< Has the number of routed experts.
  std::int64_t expert_width = 64;  ///< The hidden width of each routed expert.
  std::int64_t shared_width = 0;   ///< The hidden width of all shared experts; 0 if there are none.
  bool shared_gate = false;        ///< A sigmoid of a projection of the token gates the shared experts.

  friend bool operator==(const ExpertsConfig&, const ExpertsConfig&) = default;
};

}  // namespace tessera
