#pragma once
// How a job's processes connect over TCP, and keep other jobs' out.
//
// The processes form blocks of consecutive numbers. Each stays connected to the first of its block, the leader, and
// each leader to process 0. So no process holds more than a few hundred sockets.

#include <optional>
#include <string>
#include <vector>

#include "cuda/nccl/socket.hpp"

namespace tessera::detail::cuda {

inline constexpr int processes_per_block = 256;

struct TreeEdge {
  int process = 0;  ///< The number of the process at the other end.
  Socket socket{};
};

struct SocketTree {
  std::optional<TreeEdge> parent;  ///< Process 0 has none.
  std::vector<TreeEdge> children;  ///< In order of their numbers.
  std::string failure;             ///< If not empty, a process never came, and those that did must be told.
};

/// Connects this process to its parent and children. `address` is that of process 0. Throws `InputError` if this
/// process is turned away, and `CommunicationError` if it finds no parent by the deadline.
SocketTree connect_tree(const Address& address, const std::string& job, ProcessPlace place, Deadline deadline);

}  // namespace tessera::detail::cuda
