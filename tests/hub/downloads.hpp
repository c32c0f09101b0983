#pragma once

#include <csignal>

#include "local_hub.hpp"
#include "support/program.hpp"

namespace tessera::test {

namespace fs = std::filesystem;

struct Downloads {
  LocalHub hub;
  ScratchFolder home;
  HubOptions options = hub.options(home);
  std::string weights = read_bytes("data/models/qwen3/model.safetensors");
  fs::path blob = home / "hub/models--own--model/blobs" / LocalHub::digest(weights, EVP_sha256());

  Downloads() {
    std::signal(SIGPIPE, SIG_IGN);
    hub.files = {{"config.json", read_bytes("data/models/qwen3/config.json")}, {"model.safetensors", weights}};
  }

  fs::path fetch(const char* id = "own/model") const {
    const HubModel model(id, options);
    model.fetch_weights();
    return model.folder();
  }
  bool fetches_weights(const char* id = "own/model") const {
    return read_bytes(fetch(id) / "model.safetensors") == weights;
  }

  /// The ranges that the store has been asked for.
  Words transfers() {
    Words ranges;
    for (const LocalHub::Seen& seen : hub.take_requests()) {
      if (seen.by_store) ranges.push_back(seen.range);
    }
    return ranges;
  }
};

}  // namespace tessera::test
