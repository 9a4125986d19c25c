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
