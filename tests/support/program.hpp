#pragma once
// Runs programs as a user would.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {

using Words = std::vector<std::string>;

inline Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

struct Outcome {
  int status = 0;  ///< The exit status, or 128 plus the signal that ended the program.
  std::string out, err;
};

/// A child process. It is killed if it outlives this object.
class Process {
 public:
  /// `command[0]` is looked for on the PATH.
  explicit Process(Words command) {
    std::vector<char*> arguments;
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 1, (streams_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, (streams_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
    const int error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::runtime_error("cannot start " + command[0]);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    signal(SIGKILL);
    reap(0);
  }

  pid_t id() const { return id_; }
  bool running() { return !reap(WNOHANG); }
  void signal(int number) const {
    if (!ended_) kill(id_, number);
  }

  Outcome wait() {
    reap(0);
    return {WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_), read_bytes(streams_ / "out"),
            read_bytes(streams_ / "err")};
  }

 private:
  bool reap(int options) { return ended_ = ended_ || waitpid(id_, &status_, options) == id_; }

  ScratchFolder streams_;
  pid_t id_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

/// The command that runs `tessera` with these arguments.
inline Words program(const Words& arguments) { return Words{TESSERA_PROGRAM} + arguments; }

inline Outcome run_program(const Words& arguments) { return Process(program(arguments)).wait(); }

/// The message of a run that must end as bad input does.
inline std::string refusal_of(const Words& arguments) {
  const Outcome outcome = run_program(arguments);
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  return outcome.err;
}

}  // namespace tessera::test
