// How torchrun's and srun's processes meet over TCP. Threads stand in for the processes.

#include "cuda/nccl/rendezvous.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <future>

#include "cuda/nccl/socket_tree.hpp"
#include "free_port.hpp"
#include "support/catch.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::test {
namespace {

namespace cuda = detail::cuda;
using Meeting = std::function<std::string(cuda::Rendezvous&)>;

/// What `program` returns or throws in one process.
std::future<std::string> start_process(int port, const std::string& job, ProcessPlace place, Deadline deadline,
                                       const Meeting& program) {
  return std::async(std::launch::async, [=] {
    try {
      return program(*cuda::meet_at({"127.0.0.1", port}, job, place, deadline));
    } catch (const InputError& error) {
      return std::string("bad input: ") + error.what();
    } catch (const CommunicationError& error) {
      return std::string(error.what());
    }
  });
}

/// The same for each of the `present` first of `count` processes.
std::vector<std::string> at_rendezvous(int port, int present, int count, Deadline deadline, const Meeting& program) {
  std::vector<std::future<std::string>> processes(present);
  for (int index = present - 1; index >= 0; --index) {
    processes[index] = start_process(port, "job", {index, count}, deadline, program);
  }
  std::vector<std::string> results(present);
  std::ranges::transform(processes, results.begin(), [](auto& process) { return process.get(); });
  return results;
}

TEST_CASE("Processes gather texts over TCP, and again at the same port") {
  const int port = free_port();
  for (const std::size_t length : {0, 300'000}) {
    const auto results = at_rendezvous(port, 3, 3, Deadline(120), [length](cuda::Rendezvous& peers) {
      const std::vector<std::string> texts = peers.gather(std::string(length, '\0') + std::to_string(peers.index()));
      return texts[0].substr(length) + texts[1].substr(length) + texts[2].substr(length) + peers.gather("x")[2];
    });
    CHECK(results == std::vector<std::string>(3, "012x"));
  }
}

TEST_CASE("Over TCP, a process that fails, dies or never comes is named to all") {
  const auto when_last = [](const std::function<void(cuda::Rendezvous&)>& deviate) {
    return at_rendezvous(free_port(), 3, 3, Deadline(120), [&](cuda::Rendezvous& peers) {
      peers.gather("");
      if (peers.index() == 2) deviate(peers);
      for (; peers.index() != 2; usleep(1000)) peers.check();
      return std::string();
    });
  };
  const std::string failed = "bad input: rank 2 failed: no such file", gone = "process 2 has gone";
  CHECK(when_last([](cuda::Rendezvous& peers) { peers.abort(std::make_exception_ptr(InputError("no such file"))); }) ==
        std::vector<std::string>{failed, failed, ""});
  CHECK(when_last([](cuda::Rendezvous&) {}) == std::vector<std::string>{gone, gone, ""});
  for (const std::string& result :
       at_rendezvous(free_port(), 2, 3, Deadline(2), [](cuda::Rendezvous& peers) { return peers.gather("")[0]; })) {
    CHECK_THAT(result, says("process 2 did not connect to 127.0.0.1:"));
  }
  CHECK_THROWS_WITH(cuda::meet_at({"127.0.0.1", free_port()}, "job", {1, 2}, Deadline(0.1)),
                    says("the first process did not answer"));
  const detail::Address taken{"127.0.0.1", free_port()};
  const cuda::Socket occupant = cuda::Socket::listen_at(taken);
  CHECK_THROWS_WITH(cuda::meet_at(taken, "job", {0, 2}, Deadline(1)), says("cannot listen at 127.0.0.1:"));
}

TEST_CASE("Strangers are hung up on, and neither end a job nor take a seat in it") {
  const int port = free_port();
  const auto process = [port](const std::string& job, ProcessPlace place) {
    return start_process(port, job, place, Deadline(120), [job](cuda::Rendezvous& peers) {
      const std::vector<std::string> texts = peers.gather(job);
      return texts[0] + texts[1] + texts[2];
    });
  };
  auto first = process("a", {0, 3});
  CHECK_THAT(process("b", {1, 3}).get(), says("bad input: launch: process 1 of 3 was turned away"));
  CHECK_THAT(process("b", {1, 2}).get(), says("where another job meets"));
  CHECK_THAT(process("a", {1, 4}).get(), says("where 3 processes meet"));
  CHECK_FALSE(cuda::Socket::connect_to({"127.0.0.2", port}));  // It listens at its one address.

  // Another protocol, a flood, and more silent callers than are listened to at once.
  std::vector<cuda::Socket> strangers(80);
  for (cuda::Socket& socket : strangers) socket = cuda::Socket::connect_to({"127.0.0.1", port});
  strangers[0].send("GET /");
  strangers[1].send("tessera-rendezvous-1 1 3");
  strangers[2].send(std::string(100'000, 'x'));
  for (cuda::Socket& socket : std::span(strangers).first(4)) {
    for (; socket; usleep(1000)) REQUIRE_FALSE(socket.receive());
  }

  // Of two with one number, the later is turned away.
  std::array twins{process("a", {1, 3}), process("a", {1, 3})};
  std::size_t later = 0;
  while (twins[later].wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) later = 1 - later;
  CHECK_THAT(twins[later].get(), says("where its number is taken"));
  CHECK(process("a", {2, 3}).get() == "aaa");
  CHECK(twins[1 - later].get() == "aaa");
  CHECK(first.get() == "aaa");
}

TEST_CASE("A process beyond the first block that fails, dies or stalls is named to all") {
  constexpr int count = cuda::processes_per_block + 3, last = count - 1;
  const std::string fate = GENERATE("failed: no such file", "has gone", "did not respond");
  const bool stalls = fate == "did not respond";
  const auto results =
      at_rendezvous(free_port(), count, count, Deadline(stalls ? 5 : 120), [&](cuda::Rendezvous& peers) {
        peers.gather("");
        if (peers.index() != last) return peers.gather("")[0];
        if (fate.starts_with("failed")) peers.abort(std::make_exception_ptr(InputError("no such file")));
        if (!stalls) return std::string();
        for (;; usleep(1000)) peers.check();
      });
  for (int index = 0; index < last; ++index) REQUIRE_THAT(results[index], says(std::to_string(last) + " " + fate));
}

TEST_CASE("2,048 processes meet under a hard limit of 1,024 open files") {
  constexpr int count = 2048, hosts = 8;
  const int port = free_port();
  const Meeting gather_numbers = [](cuda::Rendezvous& peers) {
    peers.gather("");
    const std::vector<std::string> texts = peers.gather(std::to_string(peers.index()));
    for (int index = 0; index < count; ++index) {
      if (texts.at(index) != std::to_string(index)) return "a wrong text: " + texts[index];
    }
    return std::string();
  };
  // Each child plays one block. Its threads share the limit, which is stricter than one for each.
  std::vector<pid_t> children;
  for (int host = 0; host < hosts; ++host) {
    children.push_back(fork());
    REQUIRE(children.back() >= 0);
    if (children.back() != 0) continue;
    const rlimit limit{1024, 1024};
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) _exit(2);
    std::vector<std::future<std::string>> processes(count / hosts);
    for (int i = 0; i < count / hosts; ++i) {
      processes[i] = start_process(port, "job", {host * count / hosts + i, count}, Deadline(120), gather_numbers);
    }
    for (auto& process : processes) {
      if (const std::string failure = process.get(); !failure.empty())
        _exit(std::fputs(failure.c_str(), stderr) < 0 ? 3 : 1);
    }
    _exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
}

}  // namespace
}  // namespace tessera::test
