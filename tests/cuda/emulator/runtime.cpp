// The CUDA runtime's calls. Those that are missing here, such as cudaMemcpy and cudaDeviceSynchronize, fail to link.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <new>
#include <thread>

#include "machine.hpp"

struct CUevent_st {
  emulator::Gpu* gpu;
  emulator::Mark mark;
};

struct CUmemPoolHandle_st {
  emulator::Gpu* gpu;
};

namespace emulator {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t guard_bytes = 0;  // Its own see reads too.
#else
constexpr std::size_t guard_bytes = 256;
#endif
constexpr std::align_val_t block_alignment{256};
constexpr int highest_priority = -5;

template <class Body>
cudaError_t runtime_call(const Body& body) {
  return checked(cudaErrorInvalidValue, [&] {
    body();
    return cudaSuccess;
  });
}

cudaError_t fault_or_success() { return first_violation().empty() ? cudaSuccess : cudaErrorLaunchFailure; }

class PinnedBlocks {
 public:
  void* add(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto block = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::byte* first = block.get();
    blocks_[first] = {std::move(block), bytes};
    return first;
  }
  void remove(void* first) {
    const std::lock_guard lock(mutex_);
    require(blocks_.erase(static_cast<std::byte*>(first)) == 1, "cudaFreeHost got what cudaHostAlloc did not give");
  }
  bool hold(const void* first, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto* start = static_cast<const std::byte*>(first);
    const auto after = blocks_.upper_bound(start);
    return after != blocks_.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second.second;
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::pair<std::unique_ptr<std::byte[]>, std::size_t>> blocks_;
};

PinnedBlocks pinned;
thread_local bool has_context = false;

/// Frees a block when the last work that refers to it has gone, whether or not that ran.
struct BlockEnd {
  std::byte* first;
  std::size_t bytes;

  BlockEnd(std::byte* block, std::size_t size) : first(block), bytes(size) {}
  BlockEnd(const BlockEnd&) = delete;
  BlockEnd& operator=(const BlockEnd&) = delete;
  ~BlockEnd() {
    forget_resident(first);
    operator delete(first - guard_bytes, block_alignment);
  }

  void check_guards() const {
    const auto intact = [](const std::byte* guard) {
      return std::count(guard, guard + guard_bytes, std::byte{0xFB}) == guard_bytes;
    };
    require(intact(first - guard_bytes) && intact(first + bytes), "a kernel wrote beyond an array");
  }
};

}  // namespace

bool is_pinned(const void* first, std::size_t bytes) { return pinned.hold(first, bytes); }

}  // namespace emulator

using namespace emulator;

const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  text = error == cudaErrorMemoryAllocation ? "out of memory" : first_violation();
  return text.c_str();
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().gpus == 0) return cudaErrorNoDevice;
  *count = settings().gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current_ordinal();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  return runtime_call([&] {
    require(ordinal >= 0 && ordinal < settings().gpus, "there is no such GPU");
    current_ordinal() = ordinal;
    has_context = true;
  });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  return runtime_call([&] {
    require(std::strcmp(name, "cuCtxGetCurrent") == 0, "this call of the driver's is not modelled");
    *function = reinterpret_cast<void*>(+[](void** context) {
      *context = has_context ? &has_context : nullptr;
      return 0;
    });
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*ordinal*/) {
  return runtime_call([&] {
    switch (attribute) {
      case cudaDevAttrComputeCapabilityMajor: *value = settings().capability / 10; break;
      case cudaDevAttrComputeCapabilityMinor: *value = settings().capability % 10; break;
      case cudaDevAttrMultiProcessorCount:
        *value = std::max(settings().multiprocessors, settings().backwards ? 2 : 1);
        break;
      case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = shared_bytes_of(settings().capability); break;
      default: throw Violation("this attribute is not modelled");
    }
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int ordinal) {
  std::snprintf(text, length, "0000:%02d:00.0", ordinal);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = highest_priority;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* made, unsigned flags, int priority) {
  return runtime_call([&] {
    static std::atomic<std::uint64_t> streams = 0;
    require(flags == cudaStreamNonBlocking, "a stream would wait for the default stream");
    Gpu& own = gpu(current_ordinal());
    const auto lock = own.enter();
    std::erase_if(own.streams, [](const auto& stream) { return stream->destroyed && stream->queue.empty(); });
    *made = own.streams.emplace_back(std::make_shared<CUstream_st>()).get();
    (*made)->gpu = &own;
    (*made)->id = ++streams;
    (*made)->priority = priority;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = stream->gpu->enter();
  stream->advance(stream->enqueued);
  stream->destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* ordinal) {
  *ordinal = current_ordinal();
  for (int each = 0; stream != nullptr && each < settings().gpus; ++each) {
    if (stream->gpu == &gpu(each)) *ordinal = each;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++counters().blocking_waits;
  for (const auto start = std::chrono::steady_clock::now();; std::this_thread::yield()) {
    const auto lock = stream->gpu->enter();
    if (stream->advance(stream->enqueued)) {
      merge(stream->gpu->seen_by_host, stream->clock);
      return fault_or_success();
    }
    if (std::chrono::steady_clock::now() - start > std::chrono::seconds(60))
      note_violation("a wait without a deadline hangs");
  }
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* made, unsigned /*flags*/) {
  *made = new CUevent_st{&gpu(current_ordinal()), {}};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] {
    require(stream != nullptr && event->gpu == stream->gpu, "an event is recorded on another GPU's stream");
    const auto lock = stream->gpu->enter();
    event->mark = {stream->shared_from_this(), stream->enqueued, stream->clock};
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call([&] {
    if (!event->mark.stream) return;
    constexpr int of_gradients = highest_priority + 2;
    const Planted skipped = stream->priority == of_gradients               ? Planted::gradient_sum_skips_wait
                            : stream->priority < 0                         ? Planted::transfer_skips_wait
                            : event->mark.stream->priority == of_gradients ? Planted::compute_skips_gradient_sum
                                                                           : Planted::compute_skips_wait;
    if (settings().planted == skipped) return;
    require(event->gpu == stream->gpu, "waits between GPUs are not modelled");
    const auto lock = stream->gpu->enter();
    merge(stream->clock, event->mark.clock);
    enqueue_retrying(
        stream, [other = event->mark.stream, position = event->mark.position] { return other->advance(position); });
  });
}

/// A glance finds nothing done. Only a host that keeps asking makes the streams run.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Mark& mark = event->mark;
  if (!mark.stream) return fault_or_success();
  const auto lock = event->gpu->enter();
  if (mark.stream->executed < mark.position &&
      (++event->gpu->polls_in_a_row < 3 || !mark.stream->advance(mark.position))) {
    return cudaErrorNotReady;
  }
  merge(event->gpu->seen_by_host, mark.clock);
  event->gpu->last_call = std::chrono::steady_clock::now();
  return fault_or_success();
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* made, const cudaMemPoolProps* properties) {
  return runtime_call([&] {
    require(
        properties->allocType == cudaMemAllocationTypePinned && properties->location.type == cudaMemLocationTypeDevice,
        "a pool is not of a GPU's own memory");
    *made = new CUmemPoolHandle_st{&gpu(properties->location.id)};
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  delete pool;
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, std::size_t /*kept*/) { return cudaSuccess; }

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr attribute, void* /*value*/) {
  return runtime_call([&] { require(attribute == cudaMemPoolAttrReleaseThreshold, "this attribute is not modelled"); });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return runtime_call([&] {
    require(attribute == cudaMemPoolAttrUsedMemCurrent, "this attribute is not modelled");
    const auto lock = pool->gpu->enter();
    *static_cast<std::uint64_t*>(value) = pool->gpu->bytes_in_use;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  Gpu& own = gpu(current_ordinal());
  const auto lock = own.enter();
  *total = settings().memory_bytes;
  *free = *total - own.bytes_in_use;
  return cudaSuccess;
}

/// New memory is full of NaN, so that whatever is read too early shows.
cudaError_t cudaMallocFromPoolAsync(void** made, std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  const auto lock = pool->gpu->enter();
  if (bytes > static_cast<std::size_t>(settings().memory_bytes - pool->gpu->bytes_in_use))
    return cudaErrorMemoryAllocation;
  return runtime_call([&] {
    require(stream != nullptr && stream->gpu == pool->gpu, "memory is asked for on another GPU's stream");
    std::byte* first = static_cast<std::byte*>(operator new(bytes + 2 * guard_bytes, block_alignment)) + guard_bytes;
    std::memset(first - guard_bytes, 0xFB, guard_bytes);
    // Each device makes a workspace of 32 MiB, which stays unused.
    if (bytes != 32 << 20 && settings().computes) std::memset(first, 0xFF, bytes);
    std::memset(first + bytes, 0xFB, guard_bytes);
    note_resident(first, bytes);
    enqueue(stream, [] {});
    pool->gpu->allocations[first] = {bytes, stream->id, stream->enqueued, {}};
    pool->gpu->bytes_in_use += static_cast<std::int64_t>(bytes);
    *made = first;
  });
}

cudaError_t cudaFreeAsync(void* first, cudaStream_t stream) {
  return runtime_call([&] {
    Gpu& own = *stream->gpu;
    const auto lock = own.enter();
    const auto entry = own.allocations.extract(static_cast<std::byte*>(first));
    require(!entry.empty(), "memory is freed twice, or on another GPU");
    own.bytes_in_use -= static_cast<std::int64_t>(entry.mapped().bytes);
    enqueue(stream, [end = std::make_shared<BlockEnd>(static_cast<std::byte*>(first), entry.mapped().bytes)] {
      end->check_guards();
    });
    for (const auto& [user, position] : entry.mapped().uses) {
      require(covers(stream->clock, user, position) || covers(own.seen_by_host, user, position),
              "memory is freed without waiting for a stream that uses it");
    }
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  *attributes = {};
  attributes->type = pinned.hold(address, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  for (int ordinal = 0; ordinal < settings().gpus; ++ordinal) {
    Gpu& own = gpu(ordinal);
    const std::lock_guard lock(own.mutex);
    const auto after = own.allocations.upper_bound(byte);
    if (after == own.allocations.begin() || byte >= std::prev(after)->first + std::prev(after)->second.bytes) continue;
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = ordinal;
  }
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** made, std::size_t bytes, unsigned /*flags*/) {
  *made = pinned.add(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* first) {
  return runtime_call([&] { pinned.remove(first); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call([&] {
    require(kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToHost, "this direction is not modelled");
    const bool out = kind == cudaMemcpyDeviceToHost;
    const void* on_host = out ? to : from;
    require(pinned.hold(on_host, bytes), "a copy with memory that is not pinned would make the host wait");
    use(stream, out ? from : to, static_cast<std::int64_t>(bytes));
    counters().copies_to_host += out ? 1 : 0;
    enqueue(stream, [=] {
      require(pinned.hold(on_host, bytes), "pinned memory was freed before its copy ran");
      std::memcpy(to, from, bytes);
    });
  });
}
