#include "cuda/routes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>

#include "comm/job_environment.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

/// Not through a `Reporter`: a loop of the user's own has none, and the slow rank may not be the first.
void say_once(const std::string& cause) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard lock(mutex);
  if (said.insert(cause).second) std::fprintf(stderr, "cuda: slow route: %s\n", cause.c_str());
}

}  // namespace

Avoided Avoided::from_environment() {
  Avoided avoided;
  std::istringstream list(process_environment("TESSERA_CUDA_AVOID").value_or(""));
  for (std::string word; std::getline(list, word, ',');) {
    bool* route = word == "cutlass"       ? &avoided.cutlass
                  : word == "cudnn"       ? &avoided.cudnn
                  : word == "flash"       ? &avoided.flash
                  : word == "chunks"      ? &avoided.chunks
                  : word == "fp8"         ? &avoided.fp8
                  : word == "size-checks" ? &avoided.size_checks
                                          : nullptr;
    if (route == nullptr)
      throw InputError(
          fmt::format("TESSERA_CUDA_AVOID: '{}' is none of cutlass, cudnn, flash, chunks, fp8 and size-checks", word));
    *route = true;
  }
  return avoided;
}

Routes::Routes() {
  const std::string strict = process_environment("TESSERA_CUDA_STRICT").value_or("");
  if (!strict.empty() && strict != "0" && strict != "1")
    throw InputError(fmt::format("TESSERA_CUDA_STRICT: '{}' is neither 0 nor 1", strict));
  strict_ = strict == "1";
}

void Routes::fall_back(const std::string& cause) {
  if (strict_) throw Error(fmt::format("cuda: TESSERA_CUDA_STRICT forbids a slow route: {}", cause));
  const auto index = std::ranges::find(fallbacks_, cause, &Fallback::cause) - fallbacks_.begin();
  if (index == std::ssize(fallbacks_)) {
    fallbacks_.push_back({cause});
    last_kernels_.push_back(-1);
    say_once(cause);
  }
  if (std::exchange(last_kernels_[index], kernel_) != kernel_) ++fallbacks_[index].count;
}

}  // namespace tessera::detail::cuda
