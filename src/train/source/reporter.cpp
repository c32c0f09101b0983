#include "tessera/train/reporter.hpp"

#include <cstdio>

namespace tessera {

Reporter Reporter::to_stderr() {
  return {.on_note = [](const std::string& text) { std::fputs((text + '\n').c_str(), stderr); }};
}

}  // namespace tessera
