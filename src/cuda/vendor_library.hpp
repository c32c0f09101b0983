#pragma once

#include <string>

namespace tessera::detail::cuda {

/// Loads one of NVIDIA's libraries from the loader's path, or else from where pip puts `nvidia/PACKAGE/lib`. Returns
/// null if it is in neither, and then `failure` has the loader's message.
void* open_vendor_library(const std::string& package, const std::string& file, std::string& failure);

}  // namespace tessera::detail::cuda
