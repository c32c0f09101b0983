#pragma once
// What the stand-ins share: streams that run as late as they may, and memory that knows who may touch it.

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "emulator.hpp"

namespace emulator {

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw Violation(rule);
}

void note_violation(const std::string& rule);
/// The first one that has not been taken, or nothing.
std::string first_violation();

/// Runs a stand-in's body. If that breaks a rule, it is noted and `failure` is returned.
template <class Status, class Body>
Status checked(Status failure, const Body& body) {
  try {
    return body();
  } catch (const Violation& violation) {
    note_violation(violation.what());
    return failure;
  }
}

/// For each stream, how much of its work is certain to be over.
using Clock = std::map<std::uint64_t, std::uint64_t>;

struct Gpu;

/// A point in a stream.
struct Mark {
  std::shared_ptr<CUstream_st> stream;
  std::uint64_t position = 0;
  Clock clock;
};

}  // namespace emulator

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  emulator::Gpu* gpu = nullptr;
  std::uint64_t id = 0;
  int priority = 0;
  bool destroyed = false;
  std::deque<std::function<bool()>> queue;  ///< Each returns whether it is done.
  std::uint64_t enqueued = 0, executed = 0;
  emulator::Clock clock;

  /// Runs what lies before `position`, and of other streams only what that waits for. False if something is stuck.
  bool advance(std::uint64_t position);
};

namespace emulator {

struct Allocation {
  std::size_t bytes = 0;
  std::uint64_t stream = 0, position = 0;  ///< Where it was made.
  Clock uses;
};

struct Gpu {
  std::recursive_mutex mutex;
  std::vector<std::shared_ptr<CUstream_st>> streams;
  std::map<const std::byte*, Allocation> allocations;
  std::int64_t bytes_in_use = 0;
  Clock seen_by_host;
  int polls_in_a_row = 0;
  std::chrono::steady_clock::time_point last_call;

  /// Every call of the host's holds this.
  std::unique_lock<std::recursive_mutex> enter();
};

Gpu& gpu(int ordinal);
int& current_ordinal();

void merge(Clock& into, const Clock& other);
bool covers(const Clock& clock, std::uint64_t stream, std::uint64_t position);

/// Appends work, which is tried until it returns true.
void enqueue_retrying(cudaStream_t stream, std::function<bool()> work);
void enqueue(cudaStream_t stream, std::function<void()> work);
inline void enqueue_kernel(cudaStream_t stream, std::function<void()> work) {
  ++counters().launches;
  enqueue(stream, settings().computes ? std::move(work) : [] {});
}

/// Says that the next work on `stream` touches these bytes. They must be the GPU's, and certain to exist by then.
void use(cudaStream_t stream, const void* first, std::int64_t bytes);
bool is_pinned(const void* first, std::size_t bytes);
/// For work that is running: requires that they lie in one block of the GPU's that has not gone.
void require_resident(const void* first, std::int64_t bytes);
/// The blocks that exist as far as the streams have run.
void note_resident(const std::byte* first, std::size_t bytes);
void forget_resident(const std::byte* first);

/// Runs one kernel. A thread that breaks a rule ends it.
void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes, const std::function<void()>& thread);
/// For a kernel's thread: waits for its whole warp, whose last lane calls `once`.
void meet_warp(const std::function<void()>& once);
/// For a kernel's thread, which cannot throw.
void require_in_kernel(bool holds, const char* rule);
/// Whether these bytes lie in the running block's shared memory.
bool is_shared_memory(const void* first, std::size_t bytes);
/// The most shared memory that a block can ask for.
int shared_bytes_of(int capability);

/// An element as a number, and the reverse for float32 and bfloat16.
float read_element(const void* data, cudaDataType type, std::int64_t index);
void write_element(void* data, cudaDataType type, std::int64_t index, double value);
std::int64_t element_bytes(cudaDataType type);
double dot(const float* a, const float* b, std::int64_t count);

}  // namespace emulator
