#pragma once

#include <cstddef>

namespace tessera::test {

/// All that `operator new` has been asked for so far, on any thread. It bounds work as well as memory.
std::size_t bytes_allocated();

}  // namespace tessera::test
