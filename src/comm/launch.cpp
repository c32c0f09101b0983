#include "tessera/runtime/launch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/mpi/launch.hpp"
#include "comm/thread_transport.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

constexpr int most_threads = 4096;

/// The first of these environment variables that holds a number, or else `otherwise`.
int number_from_environment(std::initializer_list<const char*> names, int otherwise) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    int number = 0;
    if (text != nullptr && std::from_chars(text, text + std::strlen(text), number).ec == std::errc()) return number;
  }
  return otherwise;
}

void launch_threads(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program) {
  detail::check_launch(options, mesh.size());
  const int threads = std::max(1, (options.threads > 0 ? options.threads : available_threads()) / mesh.size());

  detail::ThreadHub hub(mesh.size(), options.deadline);
  std::mutex mutex;
  std::exception_ptr first_failure;
  const auto record_failure = [&](int index) {
    const std::lock_guard lock(mutex);
    if (!first_failure) first_failure = std::current_exception();
    hub.abort(detail::rank_failed(index, std::current_exception()));
  };
  const auto run = [&](int index) {
    try {
      Rank rank(mesh, index, make_cpu_device(threads), hub.connect());
      program(rank);
    } catch (...) {
      record_failure(index);
    }
    hub.leave(index);
  };

  {
    std::vector<std::jthread> others;
    try {
      for (int index = 1; index < mesh.size(); ++index) others.emplace_back(run, index);
      run(0);
    } catch (...) {
      record_failure(static_cast<int>(others.size()) + 1);  // Its thread could not start.
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
  hub.check();
}

}  // namespace

void detail::check_launch(const LaunchOptions& options, int ranks_here) {
  if (options.threads < 0 || std::max(options.threads, ranks_here) > most_threads) {
    throw InputError(fmt::format("launch: one process runs 1 to {} ranks and threads, not {} and {}", most_threads,
                                 ranks_here, options.threads));
  }
  if (!(options.deadline.count() > 0)) throw InputError("launch: the deadline must be positive");
}

void detail::check_process_count(const Mesh& mesh, int processes) {
  if (processes == mesh.size()) return;
  throw InputError(
      fmt::format("launch: the mesh {} needs one process for each rank, which makes {}, but there are {}. Choose a "
                  "mesh of that size, such as data={}.",
                  to_string(mesh), mesh.size(), processes, processes));
}

ProcessPlace this_process() {
  return {.index = number_from_environment({"OMPI_COMM_WORLD_RANK", "PMI_RANK"}, 0),
          .count = number_from_environment({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}, 1)};
}

void launch(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program) {
  const int processes = this_process().count;
  if (processes <= 1 || options.force_threads) return launch_threads(mesh, options, program);
  detail::check_launch(options, 1);
  detail::check_process_count(mesh, processes);
  detail::mpi::launch_on_world(mesh, options, program);
}

}  // namespace tessera
