// NCCL as its guide describes it. An operation occupies its stream until every peer has done its part, and a
// non-blocking call does nothing until it has been polled.

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <set>
#include <thread>
#include <utility>

#include "machine.hpp"
#include "post.hpp"

namespace emulator {
namespace {

/// Messages out and in, which are over when all have been collected.
struct Round {
  struct Outgoing {
    std::string path, header;
    const void* data;
    std::size_t bytes;
  };
  struct Incoming {
    std::string path, header;
    std::function<void(const std::string&)> take;
  };

  std::vector<Outgoing> outgoing;
  std::list<Incoming> incoming;
  std::function<void()> finish = [] {};
  bool posted = false, mismatched = false;

  bool poll() {
    for (const Outgoing& message : std::exchange(posted, true) ? std::vector<Outgoing>() : outgoing) {
      post(message.path, message.header + "\n" + std::string(static_cast<const char*>(message.data), message.bytes));
    }
    incoming.remove_if([this](const Incoming& message) {
      const std::optional<std::string> contents = collect(message.path);
      if (!contents) return false;
      const std::string header = contents->substr(0, contents->find('\n'));
      mismatched |= header != message.header;
      if (mismatched && settings().mismatch == Mismatch::is_violation)
        throw Violation("NCCL calls do not match: " + header + " meets " + message.header);
      if (!mismatched) message.take(contents->substr(header.size() + 1));
      return true;
    });
    std::erase_if(outgoing, [](const Outgoing& message) { return !awaits_collection(message.path); });
    if (!incoming.empty() || !outgoing.empty()) return false;
    if (mismatched) return settings().mismatch == Mismatch::gives_garbage;
    finish();
    return true;
  }
};

}  // namespace

/// What queued work shares with its communicator.
struct Health {
  std::atomic<bool> aborted = false, failed = false;
  std::atomic<int> pending = 0;
};

}  // namespace emulator

struct ncclComm {
  std::string name;
  int rank = 0, count = 0, ordinal = 0;
  bool blocking = true, finalized = false;
  std::map<std::string, int> counted{};
  std::shared_ptr<emulator::Health> health = std::make_shared<emulator::Health>();
  std::function<bool()> in_progress{};
  ncclResult_t error = ncclSuccess;
  std::string members{};  ///< Each one's node and GPU.
  std::set<int> peers{};  ///< Those that sends and receives have connected it to.

  /// Messages of one kind between two ranks match in the order of their calls.
  std::string path(const char* kind, int from, int to, bool sending) {
    const std::string channel = std::string(kind) + "." + std::to_string(from) + "." + std::to_string(to);
    return name + "." + channel + "." + std::to_string(counted[channel + (sending ? ">" : "<")]++);
  }
};

namespace emulator {
namespace {

struct Group {
  int depth = 0;
  ncclComm* communicator = nullptr;
  cudaStream_t stream = nullptr;
  Round round;
  std::vector<std::pair<const void*, std::size_t>> buffers;
};

thread_local Group group;

template <class Body>
ncclResult_t nccl_call(const Body& body) {
  return checked(ncclInvalidUsage, body);
}

void require_ready(const ncclComm* communicator) {
  require(communicator != nullptr, "an NCCL communicator is null");
  require(!communicator->in_progress, "NCCL is called while the last call on the communicator is in progress");
  require(!communicator->finalized && communicator->error == ncclSuccess,
          "NCCL is called on a communicator that has ended");
}

/// Does `work`, which is tried until it returns true: now, or as the caller polls.
ncclResult_t begin(ncclComm* communicator, std::function<bool()> work) {
  if (communicator->blocking) {
    while (!work()) std::this_thread::yield();
    return ncclSuccess;
  }
  communicator->in_progress = [polls = 0, run = std::move(work)]() mutable { return ++polls > 1 && run(); };
  return ncclInProgress;
}

/// Every rank's `own`, as a call that is in progress until all have made it.
ncclResult_t meet(ncclComm* communicator, const char* purpose, const std::string& own,
                  const std::function<void(const std::vector<std::string>&)>& then) {
  const auto texts = std::make_shared<std::vector<std::string>>(communicator->count + 1, own);
  const auto round = std::make_shared<Round>();
  for (int peer = 0; peer < communicator->count; ++peer) {
    round->outgoing.push_back(
        {communicator->path("meet", communicator->rank, peer, true), purpose, texts->back().data(), own.size()});
    round->incoming.push_back({communicator->path("meet", peer, communicator->rank, false), purpose,
                               [texts, peer](const std::string& text) { (*texts)[peer] = text; }});
  }
  round->finish = [texts, then] { then({texts->begin(), texts->end() - 1}); };
  return begin(communicator, [round] { return round->poll(); });
}

ncclResult_t end_group() {
  Group ended = std::exchange(group, {});
  if (ended.communicator == nullptr) return ncclSuccess;
  const auto health = ended.communicator->health;
  return begin(ended.communicator, [health, ended] {
    for (const auto& [data, bytes] : ended.buffers) {
      if (!is_pinned(data, bytes)) use(ended.stream, data, static_cast<std::int64_t>(bytes));
    }
    ++health->pending;
    enqueue_retrying(ended.stream, [health, round = ended.round]() mutable {
      if (settings().planted == Planted::failing_network) health->failed = true;
      if (!health->aborted && (health->failed || !round.poll())) return false;
      --health->pending;
      return true;
    });
    return true;
  });
}

/// Adds to the open group, or makes one of its own.
template <class Body>
ncclResult_t operation(ncclComm* communicator, cudaStream_t stream, const Body& body) {
  return nccl_call([&] {
    require_ready(communicator);
    require(stream != nullptr && stream->gpu == &gpu(communicator->ordinal), "NCCL is given another GPU's stream");
    require(group.communicator == nullptr || (group.communicator == communicator && group.stream == stream),
            "groups with several communicators or streams are not modelled");
    group.communicator = communicator;
    group.stream = stream;
    body(group.round);
    return group.depth > 0 ? ncclSuccess : end_group();
  });
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  require(type == ncclUint8 || type == ncclFloat32 || type == ncclInt32 || type == ncclInt64,
          "this NCCL type is not modelled");
  return (type == ncclUint8 ? 1 : type == ncclInt64 ? 8 : 4) * count;
}

std::string header_of(const char* call, std::size_t count, ncclDataType_t type) {
  return std::string(call) + " of " + std::to_string(count) + " of type " + std::to_string(type);
}

/// Each peer gets `bytes` from `from + peer * stride`, and `take(peer, contents)` gets each one's.
void add_collective(ncclComm* communicator, const std::string& header, const void* from, std::size_t bytes,
                    std::size_t stride, const std::function<void(int, const std::string&)>& take) {
  if (bytes == 0) return;  // NCCL drops these.
  group.buffers.emplace_back(from, bytes + (communicator->count - 1) * stride);
  for (int peer = 0; peer < communicator->count; ++peer) {
    group.round.outgoing.push_back({communicator->path("all", communicator->rank, peer, true), header,
                                    static_cast<const std::byte*>(from) + peer * stride, bytes});
    group.round.incoming.push_back({communicator->path("all", peer, communicator->rank, false), header,
                                    [take, peer](const std::string& contents) { take(peer, contents); }});
  }
}

/// Combines from the last rank to the first, as NCCL is free to.
template <class T>
void combine_backwards(const std::vector<std::string>& terms, ncclRedOp_t op, void* to, std::size_t count) {
  auto* out = static_cast<T*>(to);
  std::copy_n(reinterpret_cast<const T*>(terms.back().data()), count, out);
  for (auto term = terms.rbegin() + 1; term != terms.rend(); ++term) {
    std::transform(out, out + count, reinterpret_cast<const T*>(term->data()), out,
                   [op](T a, T b) { return op == ncclSum ? a + b : std::max(a, b); });
  }
}

ncclResult_t sum(const char* call, const void* from, void* to, std::size_t count, bool scatters, ncclDataType_t type,
                 ncclRedOp_t op, ncclComm* communicator, cudaStream_t stream) {
  return operation(communicator, stream, [&](Round& round) {
    require(op == ncclSum || (op == ncclMax && type != ncclFloat32), "NCCL's maximum of floats drops a NaN");
    require(type != ncclUint8, "sums of bytes are not modelled");
    counters().nccl_sums += type == ncclFloat32 ? 1 : 0;
    const std::size_t bytes = bytes_of(count, type);
    const auto terms = std::make_shared<std::vector<std::string>>(communicator->count);
    add_collective(communicator, header_of(call, count, type), from, bytes, scatters ? bytes : 0,
                   [terms](int peer, const std::string& contents) { (*terms)[peer] = contents; });
    group.buffers.emplace_back(to, bytes);
    const auto combine = type == ncclFloat32 ? combine_backwards<float>
                         : type == ncclInt32 ? combine_backwards<std::int32_t>
                                             : combine_backwards<std::int64_t>;
    round.finish = [=] { combine(*terms, op, to, count); };
  });
}

bool blocks(const ncclConfig_t* config, bool otherwise) {
  require(config == nullptr || config->magic == 0xcafebeef, "an NCCL config was not initialised");
  return config == nullptr || config->blocking == NCCL_CONFIG_UNDEF_INT ? otherwise : config->blocking != 0;
}

void say_connections(const ncclComm& communicator) {
  if (std::getenv("NCCL_DEBUG") == nullptr) return;
  std::fprintf(stderr, "NCCL: connected to %zu of%s\n",
               communicator.peers.size() - communicator.peers.count(communicator.rank), communicator.members.c_str());
}

std::string own_node() {
  const char* name = std::getenv("NCCL_HOSTID");
  return name != nullptr ? name : "here";
}

}  // namespace
}  // namespace emulator

using namespace emulator;

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "network error" : "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return cudaGetErrorString(cudaErrorInvalidValue); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call([&] {
    *id = {};
    require(open_post_office().copy(id->internal, sizeof id->internal) < sizeof id->internal, "TMPDIR is too long");
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int count, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return nccl_call([&] {
    require(rank >= 0 && rank < count && id.internal[0] != 0, "NCCL is given no id, or a rank outside its count");
    *made = new ncclComm{id.internal, rank, count, current_ordinal(), blocks(config, true)};
    return meet(*made, "init", own_node() + std::to_string(current_ordinal()),
                [own = *made](std::vector<std::string> gpus) {
                  for (const std::string& gpu : gpus) own->members += " " + gpu;
                  std::ranges::sort(gpus);
                  require(std::ranges::adjacent_find(gpus) == gpus.end(), "two ranks share a GPU");
                });
  });
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* made, ncclConfig_t* config) {
  return nccl_call([&] {
    require_ready(parent);
    require(parent->health->pending == 0 && color >= 0,
            "a communicator is split with an operation pending, or no colour");
    *made = nullptr;
    const std::string name =
        parent->name + "-" + std::to_string(parent->counted["splits"]++) + "c" + std::to_string(color);
    const bool blocking = blocks(config, parent->blocking);
    const std::string own =
        std::to_string(color) + " " + std::to_string(key) + " " + own_node() + std::to_string(parent->ordinal);
    return meet(parent, "split", own, [=](const std::vector<std::string>& texts) {
      *made = new ncclComm{name, 0, 0, parent->ordinal, blocking};
      for (int peer = 0; peer < parent->count; ++peer) {
        if (std::stoi(texts[peer]) != color) continue;
        ++(*made)->count;
        (*made)->rank +=
            std::pair(std::stoi(texts[peer].substr(texts[peer].find(' '))), peer) < std::pair(key, parent->rank) ? 1
                                                                                                                 : 0;
        (*made)->members += texts[peer].substr(texts[peer].rfind(' '));
      }
      begin(*made, [] { return true; });
    });
  });
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* count) {
  *count = communicator->count;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t communicator, int* ordinal) {
  *ordinal = communicator->ordinal;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (communicator->in_progress) {
    *state = nccl_call([&] { return communicator->in_progress() ? ncclSuccess : ncclInProgress; });
    if (*state == ncclInProgress) return ncclSuccess;
    communicator->in_progress = nullptr;
    communicator->error = *state;
  }
  if (communicator->health->failed) communicator->error = ncclRemoteError;
  *state = communicator->error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  return nccl_call([&] {
    require_ready(communicator);
    communicator->finalized = true;
    say_connections(*communicator);
    return begin(communicator, [health = communicator->health] { return health->pending == 0; });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  const std::unique_ptr<ncclComm> ending(communicator);
  return nccl_call([&] {
    require(!ending->in_progress && ending->health->pending == 0, "a communicator is destroyed while it is busy");
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const std::unique_ptr<ncclComm> ending(communicator);
  ending->health->aborted = true;
  return nccl_call([&] {
    require(!ending->blocking, "only a non-blocking communicator can be aborted safely");
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call([&] {
    require(group.depth > 0, "a group ends that did not start");
    return --group.depth > 0 ? ncclSuccess : end_group();
  });
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  if (count == 0 && settings().planted == Planted::skipped_empty_send) return ncclSuccess;
  return operation(communicator, stream, [&](Round& round) {
    require(peer >= 0 && peer < communicator->count, "there is no such peer");
    communicator->peers.insert(peer);
    group.buffers.emplace_back(from, bytes_of(count, type));
    round.outgoing.push_back({communicator->path("pair", communicator->rank, peer, true),
                              header_of("a message", count, type), from, bytes_of(count, type)});
  });
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return operation(communicator, stream, [&](Round& round) {
    require(peer >= 0 && peer < communicator->count, "there is no such peer");
    communicator->peers.insert(peer);
    group.buffers.emplace_back(to, bytes_of(count, type));
    round.incoming.push_back(
        {communicator->path("pair", peer, communicator->rank, false), header_of("a message", count, type),
         [to](const std::string& contents) { std::ranges::copy(contents, static_cast<char*>(to)); }});
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return operation(communicator, stream, [&](Round& /*round*/) {
    const std::size_t bytes = bytes_of(count, type);
    char* out = static_cast<char*>(to);
    const bool apart = from >= out + bytes * communicator->count || static_cast<const char*>(from) + bytes <= out;
    require(apart || from == out + bytes * communicator->rank,
            "an all-gather's input lies in another rank's part of the output");
    group.buffers.emplace_back(to, bytes * communicator->count);
    add_collective(communicator, header_of("an all-gather", count, type), from, bytes, 0,
                   [=](int peer, const std::string& contents) { contents.copy(out + peer * bytes, bytes); });
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  return sum("an all-reduce", from, to, count, false, type, op, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t communicator, cudaStream_t stream) {
  return sum("a reduce-scatter", from, to, count, true, type, op, communicator, stream);
}
