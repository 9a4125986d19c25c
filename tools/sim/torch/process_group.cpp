// A process group's calls of NCCL. It has no watchdog: tests/frameworks runs the real one.
#include <string_view>

#include "torch/errors.h"

using c10::check;
using c10::for_python;

namespace {

// Mirrored by Collective in _native.py.
struct Collective {
  const char* name;
  void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int root;
  cudaStream_t stream;
};

ncclResult_t issue(const Collective& call, ncclComm_t communicator) {
  const auto& [name, input, output, count, type, reduction, root, stream] = call;
  const std::string_view is = name;
  if (is == "ALLREDUCE") return ncclAllReduce(input, output, count, type, reduction, communicator, stream);
  if (is == "ALLGATHER") return ncclAllGather(input, output, count, type, communicator, stream);
  return ncclBcast(input, count, type, root, communicator, stream);
}

}  // namespace

extern "C" {

const char* torch_unique_id(ncclUniqueId* id) {
  return for_python([&] { check(ncclGetUniqueId(id)); });
}

const char* torch_group_connect(ncclComm_t* communicator, const ncclUniqueId* id, int size, int rank) {
  return for_python([&] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    check(ncclCommInitRankConfig(communicator, size, *id, rank, &config));
  });
}

const char* torch_group_issue(ncclComm_t communicator, const Collective* call) {
  return for_python([&] { check(issue(*call, communicator)); });
}

// What destroy_process_group() does.
const char* torch_group_shutdown(ncclComm_t communicator) {
  return for_python([&] {
    check(ncclCommFinalize(communicator));
    check(ncclCommDestroy(communicator));
  });
}

// What the destructor of a group that was never shut down does.
const char* torch_group_abandon(ncclComm_t communicator) {
  return for_python([&] { check(ncclCommAbort(communicator)); });
}
}
