#include "cuda/nccl/placement.hpp"

#include <deque>
#include <map>

namespace tessera::detail::cuda {

std::vector<int> place_ranks(const Mesh& mesh, std::span<const std::string> nodes) {
  std::map<std::string, std::size_t> numbers;
  std::vector<std::deque<int>> unplaced;  // By node, in the order of their first processes.
  for (int process = 0; process < std::ssize(nodes); ++process) {
    const std::size_t node = numbers.try_emplace(nodes[process], numbers.size()).first->second;
    unplaced.resize(numbers.size());
    unplaced[node].push_back(process);
  }
  // These axes are the most minor, so their groups are runs of consecutive ranks.
  std::vector<int> ranks(nodes.size());
  int next = 0;
  for (const int run : {mesh.size_of({"expert", "tensor"}), mesh.size("tensor"), 1}) {
    for (std::deque<int>& processes : unplaced) {
      for (auto left = std::ssize(processes) / run * run; left > 0; --left, processes.pop_front()) {
        ranks[processes.front()] = next++;
      }
    }
  }
  return ranks;
}

}  // namespace tessera::detail::cuda
