#pragma once
// What mpirun, srun and torchrun tell a process through its environment.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "runtime/environment.hpp"
#include "tessera/runtime/launch.hpp"

namespace tessera::detail {

/// A variable's value, if it is set.
using Environment = std::function<std::optional<std::string>(const char* name)>;

enum class Starter : std::uint8_t { none, mpirun, torchrun, srun };

struct JobPlace {
  Starter starter = Starter::none;
  ProcessPlace place;
};

/// What tells a command that was typed into Slurm's interactive shell from a task that srun started.
struct ProcessTraits {
  int pid = 0;
  bool has_terminal = false;  ///< Whether it has a controlling terminal.

  static ProcessTraits own();
};

/// Finds this process's launcher and place. CPU ranks need MPI, so for a CPU only mpirun counts.
JobPlace job_place(DeviceKind device, const Environment& environment = process_environment,
                   const std::function<ProcessTraits()>& traits = ProcessTraits::own);

struct Address {
  std::string host;
  int port = 0;

  /// Whether the host is spelled as loopback. It is not looked up.
  bool is_loopback() const { return host == "localhost" || host == "::1" || host.starts_with("127."); }
};

/// Where the first process of torchrun or srun waits for the others. A job on one node meets on loopback.
Address meeting_address(Starter starter, const Environment& environment = process_environment);

/// A text that all of a job's processes have, and that other jobs lack as far as the launcher tells them apart.
std::string job_identity(Starter starter, const Environment& environment = process_environment);

}  // namespace tessera::detail
