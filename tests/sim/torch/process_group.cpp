// A process group: its communicator, made at first use, and its watchdog.
#include <string_view>

#include "torch/watchdog.h"

using c10::check;
using c10::for_python;

namespace {

struct ProcessGroup {
  c10d::Communicator communicator;
  c10d::Watchdog watchdog;

  ProcessGroup(const char* log_prefix, int64_t timeout_ms)
      : watchdog(log_prefix, communicator, std::chrono::milliseconds(timeout_ms)) {}
};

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

const char* torch_group_create(ProcessGroup** group, const char* log_prefix, int64_t timeout_ms) {
  return for_python([&] { *group = new ProcessGroup(log_prefix, timeout_ms); });
}

const char* torch_group_connect(ProcessGroup* group, const ncclUniqueId* id, int size, int rank) {
  return for_python([&] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    check(ncclCommInitRankConfig(&group->communicator.handle, size, *id, rank, &config));
  });
}

// Captured work is not watched.
const char* torch_group_issue(ProcessGroup* group, const Collective* call) {
  return for_python([&] {
    if (group->communicator.ended) throw c10::DistBackendError("NCCL communicator was aborted");
    check(issue(*call, group->communicator.handle));
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(call->stream, &capture));
    if (capture != cudaStreamCaptureStatusNone) return;
    cudaEvent_t end = nullptr;
    check(cudaEventCreateWithFlags(&end, cudaEventDisableTiming));
    check(cudaEventRecord(end, call->stream));
    group->watchdog.watch(call->name, end);
  });
}

// What destroy_process_group() does.
const char* torch_group_shutdown(ProcessGroup* group) {
  return for_python([&] {
    const ncclComm_t live = group->communicator.ended ? nullptr : group->communicator.handle;
    if (live) check(ncclCommFinalize(live));
    group->watchdog.stop();
    if (live && !group->communicator.ended) check(ncclCommDestroy(live));
    delete group;
  });
}

// What the destructor of a group that was never shut down does.
const char* torch_group_abandon(ProcessGroup* group) {
  return for_python([&] {
    group->communicator.abort();
    group->watchdog.stop();
    delete group;
  });
}
}
