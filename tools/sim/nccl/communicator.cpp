// Live communicators: questions, registration and teardown.
#include "nccl/communicator.h"

#include <thread>

#include "common/elements.h"
#include "common/settings.h"

namespace sim::nccl {
namespace {

constexpr auto kPollPeriod = std::chrono::milliseconds(1);

struct Registry {
  std::mutex lock;
  std::map<ncclComm_t, Communicator> live;
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

void wait_for_none(const std::atomic<int>& plans) {
  while (plans > 0) std::this_thread::sleep_for(kPollPeriod);
}

bool context_failed(const ncclComm& communicator) {
  const OnDevice on_device(communicator.device);
  size_t free = 0, total = 0;
  return cudaMemGetInfo(&free, &total) != cudaSuccess;
}

// After a sticky error this never returns, as in the real library.
void drain(const ncclComm& communicator) {
  if (context_failed(communicator)) hang_forever();
  wait_for_none(communicator.queued_plans);
}

// NCCL has streams of its own, and waits for them on the thread that aborts.
void drain_own_stream(const ncclComm& communicator) {
  const OnDevice on_device(communicator.device);
  cudaStream_t stream = nullptr;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) return;
  cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
}

// Waits until every graph that captured the communicator has been destroyed.
void release(const Communicator& communicator) {
  wait_for_none(communicator->captured_plans);
  {
    std::lock_guard lock(communicator->running);
    communicator->transport.close();
  }
  const OnDevice on_device(communicator->device);
  if (communicator->last_launch) cudaEventDestroy(communicator->last_launch);
  if (communicator->workspace) cudaFreeAsync(communicator->workspace, cudaStreamPerThread);
  std::lock_guard lock(registry().lock);
  registry().live.erase(communicator.get());
}

ncclResult_t answer(const char* call, ncclComm_t handle, int ncclComm::*member, int* out) {
  return api_call(call, [&] {
    *out = *ready_communicator(handle, call).*member;
    return ncclSuccess;
  });
}

template <class Handle>
ncclResult_t register_buffer(const char* call, ncclComm_t communicator, void* buffer, Handle* handle) {
  return api_call(call, [&] {
    ready_communicator(communicator, call);
    *handle = static_cast<Handle>(buffer);
    return ncclSuccess;
  });
}

}  // namespace

void publish(const Communicator& communicator) {
  std::lock_guard lock(registry().lock);
  registry().live[communicator.get()] = communicator;
}

Communicator find_communicator(ncclComm_t handle, const char* call) {
  if (!handle) fail(ncclInvalidArgument, "%s : comm argument is NULL", call);
  std::lock_guard lock(registry().lock);
  auto found = registry().live.find(handle);
  if (found == registry().live.end()) fail(ncclInvalidArgument, "Error: corrupted comm object detected");
  return found->second;
}

Communicator ready_communicator(ncclComm_t handle, const char* call) {
  Communicator communicator = find_communicator(handle, call);
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(handle, &state);
  if (state == ncclInProgress) {
    fail(ncclInvalidArgument, "Attempt to use communicator before the previous operation returned ncclSuccess");
  }
  if (state != ncclSuccess) throw state;
  return communicator;
}

void cancel_kernels(ncclComm& communicator) {
  communicator.aborted = true;
  std::lock_guard lock(communicator.running);
}

}  // namespace sim::nccl

using namespace sim::nccl;

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return api_call(__func__, [&] {
    *state = find_communicator(handle, "ncclGetAsyncError")->state;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* size) { return answer(__func__, handle, &ncclComm::size, size); }
ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) { return answer(__func__, handle, &ncclComm::rank, rank); }

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  return answer(__func__, handle, &ncclComm::device, device);
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return api_call(__func__, [&] {
    if (!handle) return ncclSuccess;
    const Communicator communicator = ready_communicator(handle, "CommFinalize");
    return add_job(communicator, [=] { drain(*communicator); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return api_call(__func__, [&] {
    if (!handle) return ncclSuccess;
    const Communicator communicator = find_communicator(handle, "CommDestroy");
    drain(*communicator);
    release(communicator);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return api_call(__func__, [&] {
    if (!handle) return ncclSuccess;
    const Communicator communicator = find_communicator(handle, "CommAbort");
    cancel_kernels(*communicator);
    drain_own_stream(*communicator);
    release(communicator);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int) {
  return api_call(__func__, [&] {
    cancel_kernels(*find_communicator(handle, "CommRevoke"));
    return ncclSuccess;
  });
}

ncclResult_t ncclCommRegister(ncclComm_t communicator, void* buffer, size_t, void** handle) {
  return register_buffer(__func__, communicator, buffer, handle);
}

ncclResult_t ncclCommDeregister(ncclComm_t communicator, void* handle) {
  return register_buffer(__func__, communicator, nullptr, &handle);
}

// As in NCCL, a window is also registered through the public call.
ncclResult_t ncclCommWindowRegister(ncclComm_t communicator, void* buffer, size_t bytes, ncclWindow_t* window, int) {
  return api_call(__func__,
                  [&] { return ncclCommRegister(communicator, buffer, bytes, reinterpret_cast<void**>(window)); });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t communicator, ncclWindow_t window) {
  return api_call(__func__, [&] { return ncclCommDeregister(communicator, window); });
}

ncclResult_t ncclMemAlloc(void** pointer, size_t bytes) {
  return api_call(__func__, [&] {
    check(cudaMalloc(pointer, bytes));
    return ncclSuccess;
  });
}

ncclResult_t ncclMemFree(void* pointer) {
  return api_call(__func__, [&] {
    check(cudaFree(pointer));
    return ncclSuccess;
  });
}

// A scalar on the device is read now, and not when the collective runs. Handles differ by rank, as the real ones do.
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* reduction, void* scalar, ncclDataType_t type, ncclScalarResidence_t,
                                      ncclComm_t handle) {
  return api_call(__func__, [&] {
    constexpr int kHandlesPerRank = 1000;
    const Communicator communicator = ready_communicator(handle, "ncclRedOpCreatePreMulSum");
    int unused = ncclNumOps + communicator->rank * kHandlesPerRank;
    while (communicator->premultipliers.contains(ncclRedOp_t(unused))) ++unused;
    *reduction = ncclRedOp_t(unused);
    communicator->premultipliers[*reduction] = sim::with_element(
        type, [&]<class T>(T) { return static_cast<double>(static_cast<sim::Computed<T>>(*static_cast<T*>(scalar))); });
    return ncclSuccess;
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t reduction, ncclComm_t handle) {
  return api_call(__func__, [&] {
    if (find_communicator(handle, "ncclRedOpDestroy")->premultipliers.erase(reduction)) return ncclSuccess;
    fail(ncclInvalidArgument, "ncclRedOpDestroy : operator unknown to this communicator.");
  });
}
