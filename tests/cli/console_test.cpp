// What the program shows on a terminal, and what it does when nothing can be shown.

#include <sys/ioctl.h>

#include <array>
#include <cstdlib>

#include "support/catch.hpp"
#include "support/program.hpp"

using namespace tessera::test;

namespace {

/// A command that runs `tessera` with one stream sent to a file.
Words redirected(const std::string& stream, const std::string& file, const Words& arguments) {
  return Words{"sh", "-c", R"(exec "$@" )" + stream + R"(>"$0")", file} + program(arguments);
}

}  // namespace

TEST_CASE("On a terminal, progress is one line that fits and is redrawn") {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  REQUIRE(terminal >= 0);
  REQUIRE(unlockpt(terminal) == 0);
  const winsize size{.ws_row = 24, .ws_col = 32};
  REQUIRE(ioctl(terminal, TIOCSWINSZ, &size) == 0);
  std::array<char, 64> name{};
  REQUIRE(ptsname_r(terminal, name.data(), name.size()) == 0);

  const Words train{"train", "--model", "qwen3-tiny", "--data", "synthetic", "--seq", "8", "--steps", "2"};
  REQUIRE(Process(redirected("2", name.data(), train)).wait().status == 0);
  std::string shown;
  for (char byte = 0; read(terminal, &byte, 1) == 1;) shown += byte;
  close(terminal);
  CHECK_THAT(shown, says("\r[##########..........] step 1/2\x1b[K\r[####################] step 2/2\x1b[K\r\n"));
}

TEST_CASE("A result that cannot be written is a failure") {
  const Outcome outcome = Process(redirected("1", "/dev/full", {"plan", "--model", "qwen3-tiny"})).wait();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, says("cannot write to standard output"));
}
