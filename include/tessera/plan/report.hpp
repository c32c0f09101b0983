#pragma once
// Plans and shardings as text tables.

#include <string>
#include <vector>

#include "tessera/plan/plan.hpp"

namespace tessera {

/// Tables of the tensors, memory, collectives and kernels. Tensors that differ only in layer number share a line.
std::string describe(const Plan& plan, const Hardware& hardware);

/// A table with a line for each plan.
std::string describe(const std::vector<Plan>& plans, const Hardware& hardware);

/// A grid of a tensor's shards with the ranks that hold each. The middle of a large one is left out.
std::string draw(const Mesh& mesh, const Layout& layout, const Shape& shape);

/// The choices as options of `tessera train`, such as "--remat --accumulate 4". It is empty for the defaults.
std::string to_string(const MemoryChoices& choices);

}  // namespace tessera
