// Runs a kernel's blocks in turn. A thread runs until it ends or meets a barrier, and only then needs a fiber of its
// own.

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <utility>

#include "machine.hpp"

__thread uint3 threadIdx, blockIdx, gridDim;

namespace {

constexpr std::size_t most_shared_bytes = std::size_t{227} << 10, shared_guard_bytes = 1024;

}  // namespace

namespace tessera::detail::cuda {
__thread uint4 block_memory[(most_shared_bytes + shared_guard_bytes) / sizeof(uint4)];
}

namespace emulator {
namespace {

using boost::context::fiber;

constexpr unsigned most_threads = 1024, lanes = 32;
constexpr std::size_t stack_bytes = std::size_t{128} << 10;

/// Hands a fiber a stack that outlives it.
struct LentStack {
  std::byte* memory;

  boost::context::stack_context allocate() const { return {stack_bytes, memory + stack_bytes}; }
  void deallocate(boost::context::stack_context& /*stack*/) const {}
};

class Block {
 public:
  Block(unsigned threads, const Settings& settings, const std::function<void()>& body)
      : threads_(threads), settings_(settings), body_(body) {}

  void run() {
    started_ = finished_ = 0;
    shuffles_.fill(0);
    for (std::size_t fibers = 0; broken_ == nullptr && finished_ < threads_;) {
      if (!ready_.empty()) {
        current_ = ready_.back();
        ready_.pop_back();
      } else if (started_ < threads_) {
        current_ = &runners_[fibers];
        current_->self =
            fiber(std::allocator_arg, stack(fibers++), [this](fiber&& caller) { return serve(std::move(caller)); });
      } else {
        broken_ = "some threads wait at a barrier or a shuffle that others skip";
        break;
      }
      current_->self = std::move(current_->self).resume();
    }
    if (broken_ != nullptr) throw Violation(broken_);
  }

  void synchronize() {
    if (settings_.planted != Planted::missing_barrier) meet(whole_, threads_);
  }

  std::uint64_t shuffle_xor(unsigned mask, std::uint64_t bits, int distance) {
    const unsigned thread = threadIdx.x, source = thread ^ distance;
    if ((mask >> thread % lanes & mask >> source % lanes & 1) == 0)
      broken_ = "a shuffle's mask leaves out a lane that takes part";
    // A lane cannot get two shuffles ahead of another, so two sets of slots are enough.
    auto& slots = slots_[shuffles_[thread]++ % 2];
    slots[thread] = bits;
    meet(of_lanes_[thread / lanes * lanes + std::countr_zero(mask)], std::popcount(mask));
    return slots[source];
  }

  void meet_warp(const std::function<void()>& once) {
    Barrier& waiting = of_lanes_[std::size_t{threadIdx.x} / lanes * lanes];
    if (waiting.size() + 1 == lanes) once();
    meet(waiting, lanes);
  }

  void require(bool holds, const char* rule) {
    if (!holds) broken_ = rule;
  }

 private:
  struct Runner {
    fiber self, caller;
  };
  using Barrier = std::vector<Runner*>;

  static LentStack stack(std::size_t index) {
    thread_local std::array<std::unique_ptr<std::byte[]>, most_threads> stacks;
    if (!stacks[index]) stacks[index] = std::make_unique_for_overwrite<std::byte[]>(stack_bytes + 64 * index);
    return {stacks[index].get() + 64 * index};  // Stacks that all start alike would share their cache sets.
  }

  fiber serve(fiber&& caller) {
    Runner& own = *current_;
    own.caller = std::move(caller);
    for (; started_ < threads_; ++finished_) {
      threadIdx = {settings_.backwards ? threads_ - 1 - started_ : started_, 0, 0};
      ++started_;
      body_();
    }
    return std::move(own.caller);
  }

  /// The last to come runs on ahead of the others, which is what shows a missing barrier.
  void meet(Barrier& waiting, std::size_t members) {
    if (waiting.size() + 1 == members) {
      ready_.insert(ready_.end(), waiting.begin(), waiting.end());
      return waiting.clear();
    }
    Runner& own = *waiting.emplace_back(current_);
    const uint3 thread = threadIdx;
    own.caller = std::move(own.caller).resume();
    threadIdx = thread;
  }

  unsigned threads_, started_ = 0, finished_ = 0;
  Settings settings_;
  const std::function<void()>& body_;
  const char* broken_ = nullptr;
  std::vector<Runner> runners_{threads_};
  Runner* current_ = nullptr;
  std::vector<Runner*> ready_;
  Barrier whole_;
  std::vector<Barrier> of_lanes_{threads_};  // By the first lane of a mask.
  std::array<std::uint8_t, most_threads> shuffles_;
  std::array<std::array<std::uint64_t, most_threads>, 2> slots_;
};

thread_local Block* running_block = nullptr;
thread_local std::size_t running_shared_bytes = 0;

/// The shared memory that each kernel has asked for.
struct SharedAllowances {
  std::mutex mutex;
  std::map<const void*, std::size_t> bytes;
} shared_allowances;

std::size_t allowance_of(const void* kernel) {
  const std::lock_guard lock(shared_allowances.mutex);
  return std::max(shared_allowances.bytes[kernel], std::size_t{48} << 10);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes, const std::function<void()>& thread) {
  const Settings now = settings();
  Block block(threads, now, thread);
  running_block = &block;
  running_shared_bytes = shared_bytes;
  gridDim = {blocks, 1, 1};
  auto* shared = reinterpret_cast<std::uint8_t*>(tessera::detail::cuda::block_memory);
  std::fill_n(shared + shared_bytes, shared_guard_bytes, 0xFB);
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx = {now.backwards ? blocks - 1 - i : i, 0, 0};
    std::fill_n(shared, shared_bytes, 0xFF);
    block.run();
  }
  require(std::count(shared + shared_bytes, shared + shared_bytes + shared_guard_bytes, 0xFB) == shared_guard_bytes,
          "a kernel wrote beyond its shared memory");
}

std::uint64_t shuffle_xor(unsigned mask, std::uint64_t bits, int distance) {
  return running_block->shuffle_xor(mask, bits, distance);
}

void meet_warp(const std::function<void()>& once) { running_block->meet_warp(once); }

void require_in_kernel(bool holds, const char* rule) { running_block->require(holds, rule); }

bool is_shared_memory(const void* first, std::size_t bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(tessera::detail::cuda::block_memory);
  const auto address = reinterpret_cast<std::uintptr_t>(first);
  return address >= start && address + bytes <= start + running_shared_bytes;
}

int shared_bytes_of(int capability) {
  return (capability == 80 ? 163 : capability % 10 == 0 && capability <= 100 ? 227 : 99) << 10;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  return checked(cudaErrorInvalidConfiguration, [&] {
    const dim3 &grid = config.gridDim, &block = config.blockDim;
    require(grid.y * grid.z * block.y * block.z == 1, "only grids and blocks of one dimension are modelled");
    require(grid.x > 0 && grid.x < 1U << 31 && block.x > 0 && block.x <= most_threads,
            "a launch has no threads, or too many");
    require(config.dynamicSmemBytes <= allowance_of(kernel),
            "a launch wants more shared memory than its kernel has asked for");
    require(config.stream != nullptr && config.stream->gpu == &gpu(current_ordinal()),
            "a launch is for another GPU's stream");
    enqueue_kernel(config.stream, [blocks = grid.x, threads = block.x, bytes = config.dynamicSmemBytes,
                                   body = std::move(thread)] { run_grid(blocks, threads, bytes, body); });
    return cudaSuccess;
  });
}

}  // namespace emulator

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  using namespace emulator;
  return checked(cudaErrorInvalidValue, [&] {
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, "this attribute is not modelled");
    require(value <= shared_bytes_of(settings().capability), "a kernel asks for more shared memory than the GPU has");
    const std::lock_guard lock(shared_allowances.mutex);
    shared_allowances.bytes[kernel] = value;
    return cudaSuccess;
  });
}

void __syncthreads() { emulator::running_block->synchronize(); }  // NOLINT(bugprone-reserved-identifier)
