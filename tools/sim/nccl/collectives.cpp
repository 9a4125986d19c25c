// The public collectives and point-to-point calls.
#include "nccl/communicator.h"

using namespace sim::nccl;

namespace {

void validate(const ncclComm& communicator, const char* name, Task& task) {
  if (task.root < 0 || task.root >= communicator.size) {
    fail(ncclInvalidArgument, "%s : invalid root %d (root should be in the 0..%d range)", name, task.root,
         communicator.size);
  }
  if (task.type < 0 || task.type >= ncclNumTypes) fail(ncclInvalidArgument, "%s : invalid type %d", name, task.type);
  if (task.reduction >= 0 && task.reduction < ncclNumOps) return;
  const auto premultiplier = communicator.premultipliers.find(task.reduction);
  if (premultiplier == communicator.premultipliers.end()) {
    fail(ncclInvalidArgument, "%s : reduction operation %d unknown to this communicator", name, task.reduction);
  }
  task.premultiplier = premultiplier->second;
}

ncclResult_t enqueue(const char* call, ncclComm_t handle, Task task) {
  return outcome_of([&] {
    return in_group([&] {
      apply_injection(call);
      const char* name = call + sizeof "nccl" - 1;
      const Communicator communicator = ready_communicator(handle, name);
      validate(*communicator, name, task);
      if (communicator->aborted) fail(ncclInvalidUsage, "%s: communicator was revoked", name);
      if (task.point_to_point()) return add_task(communicator, task);
      if (task.count == 0) return;
      // With one rank the work goes to the stream at once, even inside a group.
      communicator->size == 1 ? launch_alone(communicator, task) : add_task(communicator, task);
    });
  });
}

}  // namespace

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kAllReduce, input, output, count, type, reduction, 0, stream});
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kReduce, input, output, count, type, reduction, root, stream});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kReduceScatter, input, output, count, type, reduction, 0, stream});
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kAllGather, input, output, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kBroadcast, input, output, count, type, ncclSum, root, stream});
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t communicator,
                          cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kAlltoAll, input, output, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kGather, input, output, count, type, ncclSum, root, stream});
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                         ncclComm_t communicator, cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kScatter, input, output, count, type, ncclSum, root, stream});
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kSend, input, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return enqueue(__func__, communicator, {Function::kRecv, nullptr, output, count, type, ncclSum, peer, stream});
}

// From NCCL 2.31 on, a collective can take a configuration as a last argument. It changes nothing here.
#define WITH_CONFIG(name) extern "C" [[gnu::alias(#name)]] decltype(name) configured_##name __asm__(#name "Config");
WITH_CONFIG(ncclAllReduce)
WITH_CONFIG(ncclReduce)
WITH_CONFIG(ncclReduceScatter)
WITH_CONFIG(ncclAllGather)
WITH_CONFIG(ncclBroadcast)
WITH_CONFIG(ncclAlltoAll)
WITH_CONFIG(ncclGather)
WITH_CONFIG(ncclScatter)

// From NCCL 2.29 on. A window is its buffer's address, so only a rank's own can be written. Nothing is signalled.
extern "C" ncclResult_t ncclPutSignal(const void* input, size_t count, ncclDataType_t type, int peer,
                                      ncclWindow_t window, size_t offset, int, int, unsigned, ncclComm_t handle,
                                      cudaStream_t stream) {
  return api_call(__func__, [&] {
    const Communicator communicator = ready_communicator(handle, "PutSignal");
    if (peer != communicator->rank) fail(ncclInvalidUsage, "PutSignal : another rank's window is not simulated");
    launch_alone(communicator,
                 {Function::kSend, input, reinterpret_cast<char*>(window) + offset, count, type, ncclSum, 0, stream});
    return ncclSuccess;
  });
}
