#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "tessera/runtime/device.hpp"

namespace tessera::test {

/// This thread's device for what is now avoided, or a new one while that is in use. The suites ask for thousands, and
/// each new one makes a pool, maps a workspace and pins memory. `kind` tells emulated GPUs apart.
inline std::shared_ptr<Device> idle_device(int kind = 0) {
  thread_local std::map<std::pair<int, std::string>, std::shared_ptr<Device>> kept;
  const char* avoided = std::getenv("TESSERA_CUDA_AVOID");
  std::shared_ptr<Device>& device = kept[{kind, avoided != nullptr ? avoided : ""}];
  if (device.use_count() != 1) device = make_cuda_device();
  return device;
}

}  // namespace tessera::test
