#include "cuda/nccl/library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "cuda/vendor_library.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

Nccl load_nccl() {
  void* library = RTLD_DEFAULT;
  if (dlsym(library, "ncclGetVersion") == nullptr) {
    std::string failure;
    library = open_vendor_library("nccl", "libnccl.so.2", failure);
    if (library == nullptr) throw InputError(fmt::format("cuda: a mesh of several GPUs needs NCCL: {}", failure));
  }
  Nccl functions{};
  const auto find = [library]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) throw InputError(fmt::format("cuda: this NCCL is too old to have {}", name));
  };
  find(functions.get_version, "ncclGetVersion");
  int version = 0;
  functions.get_version(&version);
  if (version < NCCL_VERSION(2, 28, 0)) {
    // Earlier versions can hang in non-blocking calls, and in aborting.
    throw InputError(fmt::format("cuda: NCCL is {}.{}, and tessera needs 2.28", version / 10000, version / 100 % 100));
  }
  find(functions.get_error_string, "ncclGetErrorString");
  find(functions.get_last_error, "ncclGetLastError");
  find(functions.get_unique_id, "ncclGetUniqueId");
  find(functions.init_rank, "ncclCommInitRankConfig");
  find(functions.split, "ncclCommSplit");
  find(functions.count, "ncclCommCount");
  find(functions.user_rank, "ncclCommUserRank");
  find(functions.device, "ncclCommCuDevice");
  find(functions.get_async_error, "ncclCommGetAsyncError");
  find(functions.finalize, "ncclCommFinalize");
  find(functions.destroy, "ncclCommDestroy");
  find(functions.abort, "ncclCommAbort");
  find(functions.group_start, "ncclGroupStart");
  find(functions.group_end, "ncclGroupEnd");
  find(functions.send, "ncclSend");
  find(functions.receive, "ncclRecv");
  find(functions.all_gather, "ncclAllGather");
  find(functions.all_reduce, "ncclAllReduce");
  find(functions.reduce_scatter, "ncclReduceScatter");
  return functions;
}

}  // namespace

const Nccl& nccl() {
  static const Nccl functions = load_nccl();
  return functions;
}

}  // namespace tessera::detail::cuda
