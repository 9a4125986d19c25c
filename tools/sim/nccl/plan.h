// The work of one NCCL kernel.
#pragma once

#include "common/kernel.h"
#include "nccl/communicator.h"

namespace sim::nccl {

struct Plan {
  Communicator communicator;
  std::vector<Task> tasks;
  bool captured;  // then its graph owns it; else its kernel does

  Plan(Communicator owner, std::vector<Task> work, bool in_graph)
      : communicator(std::move(owner)), tasks(std::move(work)), captured(in_graph) {
    ++counter();
  }
  ~Plan() { --counter(); }

 private:
  std::atomic<int>& counter() { return captured ? communicator->captured_plans : communicator->queued_plans; }
};

// Like the real kernels' arguments, these hold the addresses of the buffers.
struct KernelArguments {
  Plan* plan;
  const void* input;
  void* output;
};

void run_plan(const KernelArguments& arguments, Execution& execution);

}  // namespace sim::nccl
