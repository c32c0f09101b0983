#include "machine.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

namespace emulator {
namespace {

using namespace std::chrono_literals;

struct Machine {
  std::mutex mutex;
  Settings settings;
  std::vector<std::string> violations;
  std::map<const std::byte*, std::size_t> resident;
  std::array<Gpu, 8> gpus;
  /// A real GPU goes on while its host is busy elsewhere, and its peers count on that.
  std::jthread background{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) std::ranges::for_each(gpus, run_if_left_alone);
  }};

  static void run_if_left_alone(Gpu& gpu) {
    const std::unique_lock lock(gpu.mutex, std::try_to_lock);
    if (!lock || std::chrono::steady_clock::now() - gpu.last_call < 10ms) return;
    for (const auto& stream : gpu.streams) stream->advance(stream->enqueued);
  }

  ~Machine() {
    background = {};
    if (violations.empty()) return;
    std::fprintf(stderr, "the emulator saw a broken rule that no test expected: %s\n", violations[0].c_str());
    std::_Exit(1);
  }
};

Machine& machine() {
  static Machine the_machine;
  return the_machine;
}

/// The entry whose block holds these bytes.
template <class Blocks, class SizeOf>
auto block_with(Blocks& blocks, const void* first, std::int64_t bytes, const SizeOf& size_of) {
  const auto* start = static_cast<const std::byte*>(first);
  auto found = blocks.upper_bound(start);
  require(found != blocks.begin(), "a pointer is not to the GPU's memory");
  --found;
  require(start + bytes <= found->first + size_of(found->second),
          "a range is not within one block of the GPU's memory");
  return found;
}

}  // namespace

With::With(const Settings& settings) {
  const std::lock_guard lock(machine().mutex);
  before_ = std::exchange(machine().settings, settings);
}

With::~With() {
  const std::lock_guard lock(machine().mutex);
  machine().settings = before_;
}

Settings settings() {
  const std::lock_guard lock(machine().mutex);
  return machine().settings;
}

void run_backwards(bool backwards) {
  const std::lock_guard lock(machine().mutex);
  machine().settings.backwards = backwards;
}

Counters& counters() {
  static Counters all;
  return all;
}

void note_violation(const std::string& rule) {
  const std::lock_guard lock(machine().mutex);
  machine().violations.push_back(rule);
}

std::string first_violation() {
  const std::lock_guard lock(machine().mutex);
  return machine().violations.empty() ? "" : machine().violations[0];
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().violations, {});
}

Gpu& gpu(int ordinal) { return machine().gpus.at(ordinal); }

int& current_ordinal() {
  thread_local int ordinal = 0;
  return ordinal;
}

std::unique_lock<std::recursive_mutex> Gpu::enter() {
  std::unique_lock lock(mutex);
  last_call = std::chrono::steady_clock::now();
  return lock;
}

void merge(Clock& into, const Clock& other) {
  for (const auto& [stream, position] : other) into[stream] = std::max(into[stream], position);
}

bool covers(const Clock& clock, std::uint64_t stream, std::uint64_t position) {
  const auto found = clock.find(stream);
  return found != clock.end() && found->second >= position;
}

void enqueue_retrying(cudaStream_t stream, std::function<bool()> work) {
  require(stream != nullptr && !stream->destroyed, "work went to the default stream, or to one that has gone");
  const auto lock = stream->gpu->enter();
  stream->gpu->polls_in_a_row = 0;
  stream->queue.push_back(std::move(work));
  stream->clock[stream->id] = ++stream->enqueued;
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  enqueue_retrying(stream, [run = std::move(work)] {
    run();
    return true;
  });
}

void use(cudaStream_t stream, const void* first, std::int64_t bytes) {
  if (bytes == 0) return;
  const auto lock = stream->gpu->enter();
  Allocation& block =
      block_with(stream->gpu->allocations, first, bytes, [](const Allocation& each) { return each.bytes; })->second;
  require(covers(stream->clock, block.stream, block.position) ||
              covers(stream->gpu->seen_by_host, block.stream, block.position),
          "a stream uses memory without waiting for the stream that makes it");
  block.uses[stream->id] = stream->enqueued + 1;
}

void require_resident(const void* first, std::int64_t bytes) {
  const std::lock_guard lock(machine().mutex);
  if (bytes > 0) block_with(machine().resident, first, bytes, std::identity());
}

void note_resident(const std::byte* first, std::size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  machine().resident[first] = bytes;
}

void forget_resident(const std::byte* first) {
  const std::lock_guard lock(machine().mutex);
  machine().resident.erase(first);
}

}  // namespace emulator

bool CUstream_st::advance(std::uint64_t position) {
  for (; executed < position; ++executed, queue.pop_front()) {
    // After a fault, work could touch memory that has gone.
    if (!emulator::first_violation().empty()) continue;
    if (!emulator::checked(true, queue.front())) return false;
  }
  return true;
}
