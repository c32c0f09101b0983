// The second stack of the batch split. It is tested here because this suite runs under every sanitizer.

#include "runtime/fiber.hpp"

#include <memory>
#include <stdexcept>
#include <string>

#include "support/catch.hpp"

namespace tessera::test {

TEST_CASE("A fiber is unwound whether it ends, throws or is dropped, also while its caller unwinds") {
  std::string events;
  const auto run = [&](int resumes, bool caller_throws, bool body_throws) {
    events.clear();
    detail::Fiber fiber([&] {
      const std::shared_ptr<void> on_exit(nullptr, [&](void*) { events += '.'; });
      events += 'a';
      fiber.suspend();
      events += 'b';
      if (body_throws) throw std::runtime_error("in the body");
    });
    for (int i = 0; i < resumes; ++i) fiber.resume();
    if (caller_throws) throw std::runtime_error("in the caller");
    return fiber.done();
  };
  CHECK((!run(0, false, false) && events.empty()));
  CHECK((!run(1, false, false) && events == "a."));
  CHECK((run(2, false, false) && events == "ab."));
  CHECK_THROWS_WITH(run(1, true, false), "in the caller");
  CHECK(events == "a.");
  CHECK_THROWS_WITH(run(2, false, true), "in the body");
  CHECK(events == "ab.");
}

}  // namespace tessera::test
