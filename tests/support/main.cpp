#define CATCH_CONFIG_RUNNER
#include <cstdlib>

#include "support/catch.hpp"

int main(int argc, char** argv) {
  // No test reaches the real hub, or reads the user's token or cache.
  for (const char* name : {"HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) unsetenv(name);
  setenv("HF_HUB_OFFLINE", "1", 1);
  setenv("HF_HOME", "/nonexistent", 1);
  setenv("no_proxy", "127.0.0.1", 1);
  return Catch::Session().run(argc, argv);
}
