// The fuzz targets without libFuzzer: on their seeds, on what fuzzing has found, and on seeded mutations.

#include <random>

#include "hostile/targets.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  const std::vector<std::string> words{"0",  "-1",   "1e400", "9223372036854775807", "4294967296", "null",
                                       "[]", "\xff", "\"\"",  std::string(1, '\0')};
  const std::size_t at = random() % (bytes.size() + 1), count = random() % 4;
  switch (random() % 4) {
    case 0: return bytes.substr(0, at);
    case 1: return bytes.replace(at, 1, 1, static_cast<char>(random()));
    case 2: return bytes.replace(at, count, words[random() % words.size()]);
    default: return bytes.replace(at, count, bytes.substr(random() % (bytes.size() + 1), random() % 16));
  }
}

TEST_CASE("A file under data/fuzz is accepted or refused as its name says, and no mutation of it does harm") {
  const auto [name, target] = GENERATE(
      from_range(std::vector<std::pair<std::string, FuzzTarget>>(fuzz_targets().begin(), fuzz_targets().end())));
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator("data/fuzz/" + name)) {
    const std::string bytes = read_bytes(entry.path());
    INFO(entry.path());
    const std::string refusal = run_fuzz_target(target, bytes);
    INFO(refusal);
    CHECK(refusal.empty() == !entry.path().filename().string().starts_with("refused-"));
    std::mt19937 random(bytes.size());
    for (int i = 0; i < 100; ++i) {
      const std::string input = mutated(bytes, random);
      INFO(input);
      REQUIRE_NOTHROW(run_fuzz_target(target, input));
    }
    ++files;
  }
  CHECK(files >= 2);
}

}  // namespace
}  // namespace tessera::test
