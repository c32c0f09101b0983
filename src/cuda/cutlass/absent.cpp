// Stands in for this folder in a build without CUTLASS.

#include "cuda/cutlass/grouped.hpp"

namespace tessera::detail::cuda::hopper {

bool compiled() { return false; }

const char* multiply(Form /*form*/, const GroupedCall& /*call*/) { return "this build has no CUTLASS"; }

}  // namespace tessera::detail::cuda::hopper
