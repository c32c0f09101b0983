#include "tessera/pipeline/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "support/catch.hpp"

namespace tessera::test {
namespace {

using enum PipelineAction::Pass;
using enum PipelineAction::Kind;

std::string passes_of(const std::vector<PipelineAction>& actions) {
  std::string text;
  for (const PipelineAction& action : actions) text += action.kind == compute ? to_string(action) + " " : "";
  return text;
}

TEST_CASE("Every schedule up to 16 stages, 4 chunks and 64 microbatches ends, with the bubble of the formula") {
  for (int stages = 1; stages <= 16; ++stages) {
    for (int chunks = 1; chunks <= 4; ++chunks) {
      for (int microbatches = 1; microbatches <= 64; ++microbatches) {
        CAPTURE(stages, chunks, microbatches);
        const ScheduleReport report = check_schedule(PipelineSchedule::interleaved(stages, chunks, microbatches));
        if (chunks > 1 && microbatches % stages != 0) continue;
        REQUIRE(std::abs(report.bubble - (stages - 1.0) / (chunks * microbatches + stages - 1)) < 1e-12);
      }
    }
  }
}

TEST_CASE("The schedules have the published orders and peaks") {
  CHECK(check_schedule(PipelineSchedule::one_f_one_b(4, 8)).peak_held == std::vector{4, 3, 2, 1});
  CHECK(check_schedule(PipelineSchedule::interleaved(4, 2, 8)).peak_held == std::vector{11, 9, 7, 5});
  const PipelineSchedule schedule = PipelineSchedule::interleaved(2, 2, 4);
  CHECK(passes_of(schedule.actions[0]) ==
        "F0.0 F0.1 F2.0 F2.1 F0.2 B2.0 F0.3 B2.1 F2.2 B0.0 F2.3 B0.1 B2.2 B2.3 B0.2 B0.3 ");
  CHECK(passes_of(schedule.actions[1]) ==
        "F1.0 F1.1 F3.0 B3.0 F3.1 B3.1 F1.2 B1.0 F1.3 B1.1 F3.2 B3.2 F3.3 B3.3 B1.2 B1.3 ");
}

TEST_CASE("Planted faults in a schedule are named") {
  const PipelineSchedule good = PipelineSchedule::one_f_one_b(2, 3);
  const auto with = [&](int stage, const PipelineAction& action, const auto& change) {
    PipelineSchedule bad = good;
    std::vector<PipelineAction>& own = bad.actions[stage];
    change(own, std::ranges::find(own, action));
    return bad;
  };
  const auto drop = [](auto& own, auto at) { own.erase(at); };
  const auto delay = [](auto& own, auto at) { std::rotate(at, at + 1, own.end()); };
  const auto repeat = [](auto& own, auto at) { own.push_back(PipelineAction(*at)); };
  CHECK_THROWS_WITH(check_schedule(with(1, {backward, 1, 2}, drop)), says("it has 11 passes"));
  CHECK_THROWS_WITH(check_schedule(with(0, {forward, 0, 1}, repeat)), says("'F0.1' twice"));
  CHECK_THROWS_WITH(check_schedule(with(0, {forward, 0, 1, send}, drop)), says("stage 1 at 'receive F0.1'"));
  CHECK_THROWS_WITH(check_schedule(with(0, {forward, 0, 1, send}, repeat)), says("stage 0 at 'send F0.1'"));
  CHECK_THROWS_WITH(check_schedule(with(1, {forward, 0, 0, receive}, delay)), says("never ends"));
  CHECK_THROWS_WITH(check_schedule(with(1, {forward, 1, 2}, delay)), says("stage 1 at 'B1.2'"));
  CHECK_THROWS_WITH(check_schedule(with(0, {forward, 0, 2}, [](auto&, auto at) { at->chunk = 1; })),
                    says("another stage has that chunk"));
  CHECK_THROWS_WITH(check_schedule(with(0, {forward, 0, 2}, [](auto&, auto at) { at->microbatch = 3; })),
                    says("outside its chunks or microbatches"));

  // With buffers this would end. Without, both stages wait in a send.
  const PipelineSchedule crossing{2,
                                  2,
                                  {{{forward, 0, 0},
                                    {forward, 0, 0, send},
                                    {forward, 0, 1},
                                    {forward, 0, 1, send},
                                    {backward, 1, 0, receive},
                                    {backward, 0, 0},
                                    {backward, 1, 1, receive},
                                    {backward, 0, 1}},
                                   {{forward, 0, 0, receive},
                                    {forward, 1, 0},
                                    {backward, 1, 0},
                                    {backward, 1, 0, send},
                                    {forward, 0, 1, receive},
                                    {forward, 1, 1},
                                    {backward, 1, 1},
                                    {backward, 1, 1, send}}}};
  CHECK_THROWS_WITH(check_schedule(crossing), says("stage 0 at 'send F0.1', stage 1 at 'send B1.0'"));
  CHECK_THROWS_WITH(PipelineSchedule::from_passes({{{backward, 0, 0}, {forward, 0, 0}}}), says("stage 0 at 'B0.0'"));
  CHECK_THROWS_WITH(PipelineSchedule::from_passes({{{forward, 1 << 30, 1 << 30}}}), says("it has 1 passes"));
  CHECK_THROWS_WITH(PipelineSchedule::interleaved(2, 0, 4), says("must make 1 to"));
}

}  // namespace
}  // namespace tessera::test
