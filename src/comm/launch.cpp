#include "tessera/runtime/launch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/thread_transport.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

constexpr int most_threads = 4096;

std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception of unknown type";
  }
}

}  // namespace

void launch(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program) {
  if (options.threads < 0 || std::max(options.threads, mesh.size()) > most_threads) {
    throw InputError(fmt::format("launch: one process runs 1 to {} ranks and threads, not {} and {}", most_threads,
                                 mesh.size(), options.threads));
  }
  if (!(options.deadline.count() > 0)) throw InputError("launch: the deadline must be positive");
  const int threads = std::max(1, (options.threads > 0 ? options.threads : available_threads()) / mesh.size());

  detail::ThreadHub hub(mesh.size(), options.deadline);
  std::mutex mutex;
  std::exception_ptr first_failure;
  const auto record_failure = [&](int index) {
    const std::lock_guard lock(mutex);
    if (!first_failure) first_failure = std::current_exception();
    hub.abort(fmt::format("rank {} failed: {}", index, message_of(std::current_exception())));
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
}

}  // namespace tessera
