#pragma once
// What libFuzzer and the replay test run. Each target hands any bytes to some of the readers, and checks what they
// accept. Its only legal ways to end are to return and to throw an `InputError`.

#include <map>
#include <string>
#include <string_view>

namespace tessera::test {

using FuzzTarget = void (*)(std::string_view input);

/// By the name of their folder in data/fuzz/.
const std::map<std::string, FuzzTarget>& fuzz_targets();

/// Returns the refusal, or nothing if the input was accepted.
std::string run_fuzz_target(FuzzTarget target, std::string_view input);

}  // namespace tessera::test
