#include "comm/job_environment.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

std::optional<int> whole_number(const std::optional<std::string>& text) { return parse_number<int>(text.value_or("")); }

/// The first host of one of Slurm's lists, such as "gpu03" of "gpu[03-05,07],login1".
std::string first_host(const std::string& list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

int port_in(const char* name, const std::string& text) {
  const int port = whole_number(text).value_or(0);
  if (port < 1 || port > 65535)
    throw InputError(fmt::format("launch: {} has no port from 1 to 65535: '{}'", name, text));
  return port;
}

/// Whether this is a command in the shell of `srun --pty` or `salloc`. The tasks of an srun that is typed there inherit
/// SLURM_PTY_PORT too, but have no terminal.
bool is_typed_in_slurm_shell(const Environment& environment, const std::function<ProcessTraits()>& traits) {
  if (!environment("SLURM_PTY_PORT") || environment("SLURM_PROCID") != "0") return false;
  const ProcessTraits own = traits();
  return own.has_terminal && whole_number(environment("SLURM_TASK_PID")) != own.pid;
}

/// Whether the job's processes are the tasks of one Slurm step. A script may have copied their places to RANK.
bool is_slurm_step(Starter starter, const Environment& environment) {
  if (starter == Starter::srun) return true;
  const auto tasks = environment("SLURM_STEP_NUM_TASKS");
  return tasks && tasks == environment("WORLD_SIZE") && !environment("TORCHELASTIC_RUN_ID");
}

bool is_on_one_node(Starter starter, const Environment& environment) {
  if (is_slurm_step(starter, environment)) {
    const std::string nodes = environment("SLURM_STEP_NODELIST").value_or("");
    return !nodes.empty() && nodes.find_first_of("[,") == std::string::npos;
  }
  const auto here = environment("LOCAL_WORLD_SIZE");
  return here && here == environment("WORLD_SIZE");
}

}  // namespace

ProcessTraits ProcessTraits::own() {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return {getpid(), terminal >= 0};
}

JobPlace job_place(DeviceKind device, const Environment& environment, const std::function<ProcessTraits()>& traits) {
  struct Variables {
    Starter starter;
    const char *index, *count;
  };
  // Innermost first, since mpirun and torchrun may themselves run under Slurm. Only srun sets the step's count: a
  // batch script has SLURM_NTASKS too, and is one process. Other MPIs' launchers may use srun, so they are tried twice.
  const bool other_mpi = environment("PMI_SIZE") && environment("PMI_SIZE") != environment("SLURM_STEP_NUM_TASKS");
  for (const auto& [starter, index, count] :
       {Variables{Starter::mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        Variables{Starter::torchrun, "RANK", "WORLD_SIZE"},
        Variables{Starter::srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
        Variables{Starter::mpirun, "PMI_RANK", "PMI_SIZE"}}) {
    if (starter != Starter::mpirun && device == DeviceKind::cpu) continue;
    if (!environment(count)) continue;
    if (starter == Starter::srun && (other_mpi || is_typed_in_slurm_shell(environment, traits))) continue;
    // Batch scripts often export WORLD_SIZE, and leave the rest to srun.
    if (starter == Starter::torchrun && !environment(index) && environment("SLURM_STEP_NUM_TASKS")) continue;
    const ProcessPlace place{whole_number(environment(index)).value_or(-1),
                             whole_number(environment(count)).value_or(0)};
    if (place.index >= 0 && place.index < place.count) return {starter, place};
    if (starter == Starter::mpirun) continue;
    throw InputError(fmt::format("launch: {} is '{}' and {} is '{}', which is no place among processes", index,
                                 environment(index).value_or(""), count, *environment(count)));
  }
  return {};
}

Address meeting_address(Starter starter, const Environment& environment) {
  if (const auto chosen = environment("TESSERA_RENDEZVOUS")) {
    const std::size_t colon = chosen->rfind(':');
    if (colon == std::string::npos || colon == 0) {
      throw InputError(fmt::format("launch: TESSERA_RENDEZVOUS is '{}', not of the form host:port", *chosen));
    }
    return {chosen->substr(0, colon), port_in("TESSERA_RENDEZVOUS", chosen->substr(colon + 1))};
  }
  Address address{environment("MASTER_ADDR").value_or("")};
  if (const auto port = environment("MASTER_PORT")) {
    address.port = port_in("MASTER_PORT", *port);
    // torchrun's own agent may be listening at that port, and another job's agent at the next.
    if (environment("TORCHELASTIC_USE_AGENT_STORE") == "True") address.port = 20000 + (address.port + 5003) % 10000;
  }
  if (is_on_one_node(starter, environment) && !address.is_loopback()) address.host = "127.0.0.1";
  if (starter == Starter::srun && address.host.empty()) {
    address.host = first_host(environment("SLURM_STEP_NODELIST").value_or(""));
  }
  if (starter == Starter::srun && address.port == 0) {
    // Steps that share a node get different ports, below those that Linux hands out.
    const auto number = [&](const char* name) { return std::abs(whole_number(environment(name)).value_or(0) % 10000); };
    address.port = 20000 + (number("SLURM_JOB_ID") * 16 + number("SLURM_STEP_ID")) % 10000;
  }
  if (!address.host.empty() && address.port != 0) return address;
  throw InputError("launch: set MASTER_ADDR to the host of the first process, and MASTER_PORT to a free port there");
}

std::string job_identity(Starter starter, const Environment& environment) {
  std::string identity;
  const auto add = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) identity += environment(name).value_or("") + '\n';
  };
  add({"TESSERA_JOB_ID"});
  if (is_slurm_step(starter, environment)) {
    add({"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
  } else if (environment("TORCHELASTIC_RUN_ID")) {
    add({"TORCHELASTIC_RUN_ID", "MASTER_PORT"});
    // Each node's agent counts only the restarts that its own workers caused, so the nodes' counts can differ.
    if (is_on_one_node(starter, environment)) add({"TORCHELASTIC_RESTART_COUNT"});
  }
  return identity;
}

}  // namespace tessera::detail
