#pragma once
// Logical rules of your own: where the dimensions that this model invents lie on the mesh.

#include <string_view>
#include <tessera/layout/logical_rules.hpp>
#include <tessera/nn/block.hpp>

namespace custom_moe {

using namespace tessera;

/// `hidden` is the width inside an expert. The router's `latent` and `options` are in no table, so they stay whole.
struct Rules : DefaultRules {
  /// The new entry takes these axes before `embed` can, so FSDP cuts an expert along its hidden width.
  static constexpr std::string_view stored = prepended<"hidden@(tensor,fsdp,context)", DefaultRules::stored>;
  static constexpr std::string_view in_use = prepended<"hidden@tensor", DefaultRules::in_use>;
};

using Stream = TensorIn<float, StreamSpec<Rules>>;

}  // namespace custom_moe
