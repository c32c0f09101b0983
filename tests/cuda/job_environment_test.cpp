// What a process makes of the variables that its launcher sets.

#include "comm/job_environment.hpp"

#include <map>

#include "support/catch.hpp"

namespace tessera::test {
namespace {

using detail::Starter;
using Variables = std::map<std::string, std::string>;

detail::Environment with_variables(const Variables& variables) {
  return [variables](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
}

TEST_CASE("A process learns its place from the launcher that started it") {
  const auto place = [](const Variables& variables, DeviceKind device = DeviceKind::cuda) {
    const detail::JobPlace found = detail::job_place(device, with_variables(variables));
    return std::tuple(found.starter, found.place.index, found.place.count);
  };
  const std::tuple alone(Starter::none, 0, 1);
  CHECK(place({}) == alone);
  CHECK(place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}) == alone);  // A batch script.
  CHECK(place({{"RANK", "1"}, {"WORLD_SIZE", "2"}}, DeviceKind::cpu) == alone);
  CHECK(place({{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"WORLD_SIZE", "2"}}) ==
        std::tuple(Starter::srun, 1, 2));
  Variables nested{{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}};
  CHECK(place(nested) == std::tuple(Starter::srun, 1, 2));
  nested["PMI_SIZE"] = "16";
  CHECK(place(nested) == std::tuple(Starter::mpirun, 1, 16));
  nested.insert({{"RANK", "11"}, {"WORLD_SIZE", "12"}});
  CHECK(place(nested) == std::tuple(Starter::torchrun, 11, 12));
  nested.insert({{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}});
  CHECK(place(nested) == std::tuple(Starter::mpirun, 3, 4));
  CHECK_THROWS_WITH(place({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), says("RANK is '2' and WORLD_SIZE is '2'"));
  CHECK_THROWS_WITH(place({{"WORLD_SIZE", "two"}}), says("WORLD_SIZE is 'two'"));
}

TEST_CASE("The processes agree on where to meet") {
  const auto address = [](Starter starter, const Variables& variables) {
    const detail::Address found = detail::meeting_address(starter, with_variables(variables));
    return found.host + ":" + std::to_string(found.port);
  };
  CHECK(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}}) == "a:29500");
  CHECK(address(Starter::torchrun,
                {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}}) ==
        "a:24503");
  CHECK(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"TESSERA_RENDEZVOUS", "::1:7"}}) == "::1:7");
  const auto of_step = [&](const char* nodes, const char* step) {
    return address(Starter::srun, {{"SLURM_STEP_NODELIST", nodes}, {"SLURM_JOB_ID", "70001"}, {"SLURM_STEP_ID", step}});
  };
  CHECK(of_step("gpu[03-05,07],login1", "0") == "gpu03:20016");
  CHECK(of_step("r[1,3]n[08-11].ib", "1") == "r1n08.ib:20017");
  CHECK(of_step("one,two", "0") == "one:20016");
  CHECK(of_step("one", "0") == "127.0.0.1:20016");
  CHECK_THROWS_WITH(address(Starter::torchrun, {{"MASTER_ADDR", "a"}}), says("MASTER_PORT"));
  CHECK_THROWS_WITH(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "80a"}}), says("'80a'"));
  CHECK_THROWS_WITH(address(Starter::srun, {{"TESSERA_RENDEZVOUS", "a"}}), says("host:port"));
}

TEST_CASE("A command in Slurm's interactive shell is alone, and the tasks of an srun from that shell are not") {
  const auto count = [](const char* task, detail::ProcessTraits traits) {
    const Variables variables{
        {"SLURM_PROCID", task}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_PTY_PORT", "7"}, {"SLURM_TASK_PID", "100"}};
    return detail::job_place(DeviceKind::cuda, with_variables(variables), [traits] { return traits; }).place.count;
  };
  CHECK(count("0", {.pid = 101, .has_terminal = true}) == 1);
  CHECK(count("0", {.pid = 100, .has_terminal = true}) == 8);  // srun --pty tessera
  for (const char* task : {"0", "3"}) {
    CHECK(count(task, {.pid = 100}) == 8);
    CHECK(count(task, {.pid = 101}) == 8);  // The task is a script that runs tessera.
  }
}

TEST_CASE("A job on one node meets on loopback, unless it is told where") {
  const auto host = [](Starter starter, Variables variables) {
    variables.insert({{"MASTER_ADDR", "node1"}, {"MASTER_PORT", "29500"}, {"WORLD_SIZE", "8"}});
    return detail::meeting_address(starter, with_variables(variables)).host;
  };
  CHECK(host(Starter::torchrun, {{"LOCAL_WORLD_SIZE", "8"}}) == "127.0.0.1");
  CHECK(host(Starter::torchrun, {{"LOCAL_WORLD_SIZE", "8"}, {"MASTER_ADDR", "::1"}}) == "::1");
  CHECK(host(Starter::torchrun, {{"LOCAL_WORLD_SIZE", "8"}, {"TESSERA_RENDEZVOUS", "b:7"}}) == "b");
  CHECK(host(Starter::torchrun, {{"LOCAL_WORLD_SIZE", "4"}}) == "node1");
  CHECK(host(Starter::torchrun, {}) == "node1");
  CHECK(host(Starter::srun, {{"SLURM_STEP_NODELIST", "node1"}}) == "127.0.0.1");
  CHECK(host(Starter::srun, {{"SLURM_STEP_NODELIST", "node[1-2]"}}) == "node1");
  // A script that copies a task's place to RANK, and then torchrun in a step of its own on each node.
  CHECK(host(Starter::torchrun, {{"SLURM_STEP_NODELIST", "node1"}, {"SLURM_STEP_NUM_TASKS", "8"}}) == "127.0.0.1");
  CHECK(host(Starter::torchrun,
             {{"SLURM_STEP_NODELIST", "node2"}, {"SLURM_STEP_NUM_TASKS", "1"}, {"LOCAL_WORLD_SIZE", "4"}}) == "node1");
}

TEST_CASE("A job's identity changes with the job, and not from one of its processes to the next") {
  const auto matters = [](Starter starter, Variables variables, const char* name) {
    const std::string before = detail::job_identity(starter, with_variables(variables));
    variables[name] += "1";
    return detail::job_identity(starter, with_variables(variables)) != before;
  };
  for (const char* name : {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "TESSERA_JOB_ID"}) {
    CHECK(matters(Starter::srun, {}, name));
    CHECK(matters(Starter::torchrun, {{"WORLD_SIZE", "8"}, {"SLURM_STEP_NUM_TASKS", "8"}}, name));
  }
  const Variables one_node{{"TORCHELASTIC_RUN_ID", "a"}, {"WORLD_SIZE", "8"}, {"LOCAL_WORLD_SIZE", "8"}},
      two_nodes{{"TORCHELASTIC_RUN_ID", "a"}, {"WORLD_SIZE", "8"}, {"LOCAL_WORLD_SIZE", "4"}};
  CHECK(matters(Starter::torchrun, two_nodes, "TORCHELASTIC_RUN_ID"));
  CHECK(matters(Starter::torchrun, one_node, "TORCHELASTIC_RESTART_COUNT"));
  for (const char* name : {"TORCHELASTIC_RESTART_COUNT", "SLURM_JOB_ID", "SLURM_STEP_ID", "RANK"}) {
    CHECK_FALSE(matters(Starter::torchrun, two_nodes, name));
  }
  CHECK_FALSE(matters(Starter::srun, {}, "SLURM_PROCID"));
}

}  // namespace
}  // namespace tessera::test
