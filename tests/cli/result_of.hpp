#pragma once

#include "support/program.hpp"
#include "support/reference_files.hpp"

namespace tessera::test {

/// The JSON result of a run that must succeed.
inline Json result_of(const Words& arguments) {
  const Outcome outcome = run_program(arguments + Words{"--json"});
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return json_lines(outcome.out).back();
}

}  // namespace tessera::test
