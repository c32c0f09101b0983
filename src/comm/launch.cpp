#include "tessera/runtime/launch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <thread>
#include <vector>

#include "comm/job_environment.hpp"
#include "comm/launch_checks.hpp"
#include "comm/mpi/launch.hpp"
#include "comm/thread_transport.hpp"
#include "cuda/launch.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

constexpr int most_threads = 4096;

void launch_threads(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program) {
  detail::check_launch(options, mesh.size());
  const int threads = std::max(1, (options.threads > 0 ? options.threads : available_threads()) / mesh.size());

  detail::ThreadHub hub(mesh.size(), options.deadline);
  const auto run = [&](int index) {
    try {
      Rank rank(mesh, index, make_cpu_device(threads), hub.connect(index));
      program(rank);
    } catch (...) {
      hub.abort(index, std::current_exception());
    }
    hub.leave(index);
  };

  {
    std::vector<std::jthread> others;
    try {
      for (int index = 1; index < mesh.size(); ++index) others.emplace_back(run, index);
      run(0);
    } catch (...) {
      hub.abort(static_cast<int>(others.size()) + 1, std::current_exception());  // Its thread could not start.
    }
  }
  if (hub.first_exception()) std::rethrow_exception(hub.first_exception());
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

ProcessPlace this_process() { return this_process(DeviceKind::cpu); }

ProcessPlace this_process(DeviceKind device) { return detail::job_place(device).place; }

void launch(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program) {
  if (options.device == DeviceKind::cuda) return detail::cuda::launch_on_gpus(mesh, options, program);
  const int processes = this_process().count;
  if (processes <= 1 || options.force_threads) return launch_threads(mesh, options, program);
  detail::check_launch(options, 1);
  detail::check_process_count(mesh, processes);
  detail::mpi::launch_on_world(mesh, options, program);
}

}  // namespace tessera
