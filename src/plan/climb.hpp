#pragma once

#include "plan/search.hpp"

namespace tessera::detail {

/// A search plans no more meshes than this, unless it is told to be exact.
inline constexpr std::int64_t most_meshes_planned = 128;

/// Plans some of very many meshes: first a sample, and then again and again the neighbours of the best so far. Two
/// meshes are neighbours if one prime factor has moved from one axis to another.
std::vector<Plan> climb(std::vector<Mesh> meshes, const PlanOfMesh& plan_of, const Hardware& hardware,
                        const SearchOptions& options);

}  // namespace tessera::detail
