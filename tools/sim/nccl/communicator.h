#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "nccl/errors.h"
#include "nccl/transport.h"

struct ncclComm {
  uint64_t id = 0;
  int rank = 0;
  int size = 0;
  int device = 0;
  bool blocking = true;
  unsigned splits = 0;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> aborted = false;
  std::atomic<int> queued_plans = 0;
  std::atomic<int> captured_plans = 0;
  void* workspace = nullptr;
  std::map<ncclRedOp_t, double> premultipliers;

  // A communicator's kernels run one at a time, whatever their streams.
  cudaEvent_t last_launch = nullptr;
  std::optional<cudaStream_t> last_stream;
  unsigned long long last_capture = 0;

  std::mutex running;  // held by the kernel that uses what follows
  sim::nccl::Transport transport;
  uint64_t collectives = 0;
};

namespace sim::nccl {

using Communicator = std::shared_ptr<ncclComm>;

void publish(const Communicator& communicator);
Communicator find_communicator(ncclComm_t handle, const char* call);
// Also refuses one that is still in progress or has failed.
Communicator ready_communicator(ncclComm_t handle, const char* call);
void cancel_kernels(ncclComm& communicator);

enum class Function {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllGather,
  kBroadcast,
  kAlltoAll,
  kGather,
  kScatter,
  kSend,
  kRecv
};

struct Task {
  Function function;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int root;  // or peer
  cudaStream_t stream;
  std::optional<double> premultiplier;

  bool point_to_point() const { return function == Function::kSend || function == Function::kRecv; }
};

// groups.cpp. Work is put off until the thread's outermost group ends.
void add_task(const Communicator& communicator, const Task& task);
ncclResult_t add_job(const Communicator& communicator, std::function<void()> job);  // makes its own group
// A failure of `body` discards the whole group.
ncclResult_t in_group(const std::function<void()>& body);

// launch.cpp
void launch(const Communicator& communicator, std::vector<Task> tasks);
void launch_alone(const Communicator& communicator, const Task& task);

}  // namespace sim::nccl
