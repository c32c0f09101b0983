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

/// Finds this process's launcher and place. CPU ranks need MPI, so for a CPU only mpirun counts.
JobPlace job_place(DeviceKind device, const Environment& environment = process_environment);

struct Address {
  std::string host;
  int port = 0;
};

/// Where the first process of torchrun or srun waits for the others.
Address meeting_address(Starter starter, const Environment& environment = process_environment);

}  // namespace tessera::detail
