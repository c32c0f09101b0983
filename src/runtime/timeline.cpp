#include "tessera/runtime/timeline.hpp"

#include <chrono>

namespace tessera {

double Timeline::now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace tessera
