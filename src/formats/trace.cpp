#include "tessera/formats/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/output/log_file.hpp"
#include "formats/output/places.hpp"
#include "formats/trace.hpp"

namespace tessera {
namespace {

std::string name_event(std::string_view kind, int rank, std::size_t track, const std::string& name) {
  return fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":"{}"}}}},)"
                     "\n",
                     kind, rank, track, name);
}

/// Each event ends with a comma. Spans on one track must not overlap, so transfers get as many tracks as they need.
std::string events_of(std::vector<Timeline::Span> spans, int rank) {
  std::ranges::stable_sort(spans, {}, &Timeline::Span::start);
  std::string text =
      name_event("process_name", rank, 0, fmt::format("rank {}", rank)) + name_event("thread_name", rank, 1, "compute");
  if (std::ranges::count(spans, Timeline::Track::schedule, &Timeline::Span::track) > 0)
    text += name_event("thread_name", rank, 0, "pipeline schedule");
  std::vector<double> busy_until;
  for (const Timeline::Span& span : spans) {
    std::size_t track = span.track == Timeline::Track::schedule ? 0 : 1;
    if (span.track == Timeline::Track::transfer) {
      const std::size_t lane =
          std::ranges::find_if(busy_until, [&](double end) { return end <= span.start; }) - busy_until.begin();
      track = 2 + lane;
      if (lane == busy_until.size()) text += name_event("thread_name", rank, track, "transfers");
      busy_until.resize(std::max(busy_until.size(), lane + 1));
      busy_until[lane] = span.end;
    }
    const std::string name = (span.track == Timeline::Track::wait ? "wait for " : "") + span.name;
    text +=
        fmt::format(R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}},)"
                    "\n",
                    detail::Json::string(name).dump(), rank, track, span.start * 1e6, (span.end - span.start) * 1e6);
  }
  return text;
}

}  // namespace

void detail::require_trace_destination(const std::filesystem::path& path) {
  if (LogFile::is_stream(path)) return;
  require_free_file(path);
  require_replaceable(path, trace_start, "a trace");
  const AtomicFile probe(path);
}

void write_trace(Rank& rank, const Timeline& timeline, const std::filesystem::path& path) {
  std::string own = events_of(timeline.spans, rank.index());
  own.resize((own.size() + 3) / 4 * 4, ' ');
  Device& device = rank.device();
  const Array words = device.empty(DType::int32, {std::ssize(own) / 4});
  device.write(std::as_bytes(std::span(own)), words);

  const Axes& all = rank.mesh().active_axes();
  const std::vector size{static_cast<std::int32_t>(words.size())};
  const auto sizes =
      device.download<std::int32_t>(rank.communicator().all_gather(device.upload<std::int32_t>(size, {1}), all).wait());
  Communicator::Counts sent(sizes.size(), 0);
  sent[0] = words.size();
  Communicator::Counts received(sizes.size(), 0);
  if (rank.is_first()) received.assign(sizes.begin(), sizes.end());
  const Array gathered = rank.communicator().all_to_all(words, all, sent, received).wait();
  if (!rank.is_first()) return;

  std::string events(gathered.bytes(), ' ');
  device.read(gathered, std::as_writable_bytes(std::span(events)));
  events.resize(events.rfind(','));
  const std::string text = std::string(detail::trace_start) + events + "\n]}\n";
  if (detail::LogFile::is_stream(path)) return detail::LogFile(path).append(text);
  detail::require_trace_destination(path);
  detail::write_file(path, text);
}

}  // namespace tessera
