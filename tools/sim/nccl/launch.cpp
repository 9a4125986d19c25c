// Putting a group's tasks for one communicator on its streams, as one kernel launched through the driver.
#include <cudaTypedefs.h>

#include <algorithm>

#include "common/elements.h"
#include "common/named_kernel.h"
#include "nccl/plan.h"

namespace sim::nccl {
namespace {

constexpr int kLaunchExVersion = 11060;
constexpr unsigned kChannelsUsed = 2;
constexpr unsigned kBlockThreads = 512;

std::string kernel_name(const Task& task) {
  constexpr const char* kTypes[] = {"u8",  "u8",  "u32", "u32",  "u64",    "u64",
                                    "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2"};
  const std::string reduction = std::string("_Sum_") + kTypes[task.type] + "_RING_LL";
  const std::string names[] = {"AllReduce" + reduction, "Reduce" + reduction, "ReduceScatter" + reduction,
                               "AllGather_RING_LL", "Broadcast_RING_LL"};
  const auto index = static_cast<size_t>(task.function);
  const std::string name = "ncclDevKernel_" + (index < std::size(names) ? names[index] : "SendRecv");
  return "_Z" + std::to_string(name.size()) + name + "24ncclDevKernelArgsStorageILm4096EE";
}

struct CaptureState {
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
};

CaptureState capture_of(cudaStream_t stream) {
  CaptureState capture;
  cudaStreamCaptureStatus status;
  check(cudaStreamGetCaptureInfo(stream, &status, &capture.id, &capture.graph));
  return capture;
}

void launch_plan(const std::string& name, const Communicator& communicator, std::vector<Task> tasks) {
  static const auto launch_ex = [] {
    void* entry = nullptr;
    cudaGetDriverEntryPointByVersion("cuLaunchKernelEx", &entry, kLaunchExVersion, cudaEnableDefault);
    return reinterpret_cast<PFN_cuLaunchKernelEx_v11060>(entry);
  }();
  const Task first = tasks.front();
  const CaptureState capture = capture_of(first.stream);
  cudaFunction_t function = nullptr;
  check(cudaGetFuncBySymbol(&function, named_kernel<KernelArguments, run_plan>(name)));
  KernelArguments arguments{new Plan(communicator, std::move(tasks), capture.graph), first.input, first.output};
  if (capture.graph) {
    cudaUserObject_t owner = nullptr;
    check(cudaUserObjectCreate(
        &owner, arguments.plan, [](void* plan) { delete static_cast<Plan*>(plan); }, 1,
        cudaUserObjectNoDestructorSync));
    check(cudaGraphRetainUserObject(capture.graph, owner, 1, cudaGraphUserObjectMove));
  }
  const CUlaunchConfig config{kChannelsUsed, 1, 1, kBlockThreads, 1, 1, 0, first.stream};
  void* pointers[] = {&arguments};
  const CUresult result = launch_ex(&config, function, pointers, nullptr);
  if (result != CUDA_SUCCESS && !capture.graph) delete arguments.plan;
  check(static_cast<cudaError_t>(result));
}

}  // namespace

// The kernel runs on the first stream, after all the others and before whatever they do next.
void launch(const Communicator& communicator, std::vector<Task> tasks) {
  const OnDevice on_device(communicator->device);
  const cudaStream_t main = tasks.front().stream;
  const cudaEvent_t event = communicator->last_launch;
  const unsigned long long capture = capture_of(main).id;
  std::vector<cudaStream_t> others;
  for (const Task& task : tasks) {
    if (task.stream == main || std::count(others.begin(), others.end(), task.stream)) continue;
    if (capture_of(task.stream).id != capture) {
      fail(ncclInvalidUsage,
           "Streams given to a communicator within a NCCL group must either be all uncaptured or all captured by the "
           "same graph.");
    }
    others.push_back(task.stream);
  }
  if (communicator->last_stream.value_or(main) != main && communicator->last_capture == capture) {
    check(cudaStreamWaitEvent(main, event));
  }
  for (cudaStream_t other : others) {
    check(cudaEventRecord(event, other));
    check(cudaStreamWaitEvent(main, event));
  }
  const std::string name = kernel_name(tasks.front());
  launch_plan(name, communicator, std::move(tasks));
  check(cudaEventRecord(event, main));
  for (cudaStream_t other : others) check(cudaStreamWaitEvent(other, event));
  communicator->last_stream = main;
  communicator->last_capture = capture;
}

// A copy, nothing when in place, or a small kernel for a pre-multiplied sum.
void launch_alone(const Communicator& communicator, const Task& task) {
  const OnDevice on_device(communicator->device);
  if (task.premultiplier) {
    launch_plan("_ZN12_GLOBAL__N_113oneRankReduceI13FuncPreMulSumIfEEEvPvS3_mmb", communicator, {task});
  } else if (task.input != task.output) {
    check(cudaMemcpyAsync(task.output, task.input, task.count * element_bytes(task.type), cudaMemcpyDeviceToDevice,
                          task.stream));
  }
}

}  // namespace sim::nccl
