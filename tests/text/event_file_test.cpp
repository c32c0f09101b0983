#include "tessera/formats/event_file.hpp"

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

TEST_CASE("An event has the bytes that TensorBoard's own writer gives it") {
  using namespace std::string_literals;
  const ScratchFolder folder;
  EventFile(folder / "new", 1).write(300, {{"train/loss", 1.5}});
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder / "new");
  CHECK_THAT(file.filename().string(), says("tfevents"));
  const std::string bytes = read_bytes(file);
  CHECK_THAT(bytes, says("brain.Event:2"));
  // The length with its checksum, then the time, then the step and the summary, then their checksum.
  const std::string last = bytes.substr(bytes.size() - 49);
  CHECK(last.substr(0, 13) == "\x21\x00\x00\x00\x00\x00\x00\x00\x01\x7B\xEC\xF6\x09"s);
  CHECK(last.substr(21, 24) ==
        "\x10\xAC\x02\x2A\x13\x0A\x11\x0A\x0A\x74\x72\x61\x69\x6E\x2F\x6C\x6F\x73\x73\x15\x00\x00\xC0\x3F"s);
}

}  // namespace
}  // namespace tessera::test
