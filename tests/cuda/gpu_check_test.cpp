// The bundle's run script, on the emulator's programs.

#include <filesystem>

#include "support/program.hpp"
#include "support/reference_files.hpp"

namespace tessera::test {
namespace {

class Bundle {
 public:
  Bundle() {
    const Outcome packed = Process(Words{"../scripts/gpu-check-pack", path(), TESSERA_BUILD_FOLDER, "emulated"}).wait();
    INFO(packed.err);
    REQUIRE(packed.status == 0);
  }

  std::string path() const { return folder_ / "gpu-check"; }

  Outcome run(const Words& arguments, const Words& environment = {}) const {
    return Process(Words{"env"} + environment + Words{path() + "/run", "--small", "--archive", folder_ / "out.tar.gz"} +
                   arguments)
        .wait();
  }

  std::string archived(const std::string& file) const {
    return Process(Words{"tar", "-xzOf", folder_ / "out.tar.gz", "results/" + file}).wait().out;
  }

  void replace(const std::string& program, const std::string& script) const {
    const std::string file = folder_.write("gpu-check/bin/" + program, "#!/usr/bin/env bash\n" + script);
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  }

 private:
  ScratchFolder folder_;
};

TEST_CASE("The GPU check runs from end to end, and fails when it should") {
  const Bundle bundle;
  // The suites run whole in tests of their own, so one case of each is enough here.
  const Outcome all = bundle.run(
      {"all",
       "AttentionGradient is*,16-bit casts*,traffic is counted*,One rank sorts*,On Hopper*,At full size: the fp8*"});
  INFO(all.out << all.err);
  CHECK(all.status == 0);
  for (const std::string stage :
       {"start", "nccl", "kernels", "product", "comm", "raw", "models", "full-size", "timings", "train-none",
        "train-fp8_block", "train-packed-none", "train-packed-fp8_block"}) {
    CHECK_THAT(all.out, says("passed  " + stage + " ("));
  }
  CHECK(bundle.archived("summary.txt") == all.out);
  CHECK_THAT(bundle.archived("timings.out"), says("gemm_weight_gradient") && says("packed") && says("gb_per_s"));
  CHECK(json_lines(bundle.archived("train-packed-fp8_block.jsonl")).size() == 5);

  CHECK(bundle.run({"kernels", "No such case"}).status == 1);
  CHECK(bundle.run({"kernel"}).status == 2);

  // After a fault on a GPU, every later case of that process fails too.
  bundle.replace("test-raw", R"(case $* in
    --help) echo --list-test-names-only ;;
    *--list-test-names-only*) printf '%s\n' 'Faults' 'Sound, [really]' ;;
    'Sound\, \[really\]') ;;
    *) exit 1 ;;
  esac)");
  const Outcome poisoned = bundle.run({"raw"});
  CHECK(poisoned.status == 1);
  CHECK_THAT(poisoned.out, says("fails alone: Faults") && !says("fails alone: Sound"));
  CHECK(bundle.archived("summary.txt") == poisoned.out);

  // An easier batch lowers the step's loss, though the model has learnt nothing.
  bundle.replace("tessera", R"(while [[ $1 != --metrics ]]; do shift; done
    printf '{"loss":%s,"tokens_per_s":1,"validation_loss":5.5}\n' 5.5 5.4 >"$2")");
  const Outcome stuck = bundle.run({"train"});
  CHECK(stuck.status == 1);
  CHECK_THAT(stuck.out, says("passed  train-none") && says("The validation loss did not fall"));
}

}  // namespace
}  // namespace tessera::test
