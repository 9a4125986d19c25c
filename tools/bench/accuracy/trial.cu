// Runs one trial of the accuracy benchmark, and prints where it planted the fault.
//
//   trial PLAN LOCK [PIPE]   PIPE is the descriptor that leads to the peer, in a plan with collectives
//   trial PLAN --peer PIPE
//   trial PLAN --time        prints the median time of a replay without the fault, in microseconds
//
// Many trials start up side by side, but each holds LOCK while its kernels run, so that they have the GPU to
// themselves.
#include <fcntl.h>
#include <nccl.h>
#include <sched.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>
#include <utility>

#include "mappings.cuh"
#include "plan.cuh"
#include "trial_kernels.cuh"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr unsigned kLifetimeSeconds = 60;
constexpr size_t kReducedElements = 1 << 16;
constexpr int kCrowdThreads = 4;
constexpr auto kLongestWaitForFault = 60s;
constexpr size_t kBuffers = 8;
constexpr size_t kGapPages = 15;
constexpr size_t kWeights = (size_t{1} << 30) / sizeof(uint4);  // many times the GPU's cache
constexpr int kTimedReplays = 200;
constexpr auto kTimeForErrorToSurface = 15ms;

#define REQUIRE(condition) \
  if (!(condition)) throw std::runtime_error("failed: " #condition)

// One of two ranks, which may share a GPU.
class Ring {
 public:
  Ring(int rank, int pipe) : stream_(new_stream()) {
    ncclUniqueId id;
    if (rank == 0) REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
    REQUIRE((rank == 0 ? write(pipe, &id, sizeof id) : read(pipe, &id, sizeof id)) == sizeof id);
    REQUIRE(ncclCommInitRank(&communicator_, 2, id, rank) == ncclSuccess);
    REQUIRE(cudaMalloc(&buffer_, kReducedElements * sizeof(float)) == cudaSuccess);
    REQUIRE(cudaEventCreateWithFlags(&ready_, cudaEventDisableTiming) == cudaSuccess);
    all_reduce();
    REQUIRE(cudaStreamSynchronize(stream_) == cudaSuccess);
  }

  void all_reduce() { ncclAllReduce(buffer_, buffer_, kReducedElements, ncclFloat, ncclMax, communicator_, stream_); }

  void all_reduce_after(cudaStream_t producer) {
    cudaEventRecord(ready_, producer);
    cudaStreamWaitEvent(stream_, ready_, 0);
    all_reduce();
  }

 private:
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
  float* buffer_ = nullptr;
  cudaEvent_t ready_ = nullptr;
};

// Starts at a byte from the pipe and leaves when that closes, so that it never spins while another trial has the GPU.
void run_peer(const Plan& plan, int pipe) {
  Ring ring(1, pipe);
  char byte;
  REQUIRE(read(pipe, &byte, 1) == 1);
  for (unsigned count = plan.all_reduces(); count > 0; --count) ring.all_reduce();
  REQUIRE(read(pipe, &byte, 1) == 0);
}

class Trial {
 public:
  Trial(Plan plan, int pipe) : plan_(std::move(plan)), pipe_(pipe) {
    for (unsigned index = 0; index < plan_.streams; ++index) streams_.push_back(new_stream());
    unsigned* runs = nullptr;
    REQUIRE(cudaMalloc(&runs, 2 * sizeof *runs) == cudaSuccess && cudaMemset(runs, 0, 2 * sizeof *runs) == cudaSuccess);
    REQUIRE(cudaHostAlloc(const_cast<int**>(&fired_), sizeof(int), cudaHostAllocMapped) == cudaSuccess);
    *fired_ = 0;
    for (size_t index = 0; index < kBuffers; ++index) buffers_.emplace_back(1, kGapPages);
    if (plan_.serves) weights_ = allocate<uint4>(kWeights);
    for (Operation& operation : plan_.step) {
      if (!operation.all_reduce) prepare(operation, runs);
    }
    if (plan_.all_reduces() > 0) ring_ = new Ring(0, pipe_);  // never destroyed: that would hang after the fault
    if (plan_.graph) capture();
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  }

  // Makes no CUDA call between the last launch and the time that the error has surfaced.
  void run() {
    std::vector<std::jthread> crowd;
    for (int count = plan_.crowded_cpu >= 0 ? kCrowdThreads : 0; count > 0; --count) {
      crowd.emplace_back([](const std::stop_token& done) {
        while (!done.stop_requested()) continue;
      });
    }
    if (ring_ != nullptr) REQUIRE(write(pipe_, "g", 1) == 1);
    const bool at_once = planted_.moment != Moment::kMidway;
    for (unsigned step = 1; step <= plan_.steps; ++step) {
      if (at_once && step == planted_.fault_run) plant();
      if (plan_.graph) {
        cudaGraphLaunch(graph_, streams_[0]);
      } else {
        submit_step();
      }
      if (plan_.serves && step < planted_.fault_run) REQUIRE(cudaStreamSynchronize(streams_[0]) == cudaSuccess);
    }
    if (plan_.stop) raise(SIGSTOP);
    const auto deadline = Clock::now() + (at_once ? std::chrono::microseconds(plan_.fault_us) : kLongestWaitForFault);
    while (*fired_ == 0 && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
    REQUIRE(at_once || *fired_ != 0);
    std::this_thread::sleep_for(kTimeForErrorToSurface);
  }

  double time_replays() {
    std::vector<double> times;
    for (int count = 0; count < kTimedReplays; ++count) {
      const auto start = Clock::now();
      REQUIRE(cudaGraphLaunch(graph_, streams_[0]) == cudaSuccess && cudaStreamSynchronize(streams_[0]) == cudaSuccess);
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  void prepare(Operation& operation, unsigned* runs) {
    REQUIRE(operation.kernel < std::size(kLaunchers));
    const Launcher& launcher = kLaunchers[operation.kernel];
    // Loads it now: a kernel loaded at its first launch waits for those that are running.
    cudaFuncAttributes attributes;
    REQUIRE(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(launcher.kernel)) == cudaSuccess);
    Work& work = operation.work;
    const Pages& buffer = buffers_.at(operation.buffer);
    work.runs = runs;
    work.fired = fired_;
    work.buffer = buffer.at<char>(0);
    REQUIRE(work.weight_count <= kWeights);
    if (next_weight_ + work.weight_count > kWeights) next_weight_ = 0;
    work.weights = weights_ + std::exchange(next_weight_, next_weight_ + work.weight_count);
    if (work.fault == Fault::kNone) return;

    planted_ = aim(work, buffer);
    culprit_ = &operation;
    // A fault in the first instruction cannot count its runs, so it is planted just before its step.
    if (work.moment == Moment::kMidway) work = with_index_in_memory(planted_);
    if (work.moment != Moment::kMidway) work.fault = Fault::kNone;
    std::printf("planted %s %d %p %p\n", launcher.name, launcher.line, static_cast<void*>(streams_[operation.stream]),
                static_cast<void*>(planted_.buffer + planted_.offset));
    std::fflush(stdout);
  }

  static Work aim(Work work, const Pages& buffer) {
    work.offset = work.fault == Fault::kMisaligned   ? work.fault_run % 3 + 1
                  : work.fault == Fault::kPastTheEnd ? buffer.at<char>(1) - work.buffer + 4 * work.fault_thread
                                                     : kWildOffset;
    if (work.fault == Fault::kUseAfterFree) {
      const Pages freed(1, kGapPages);
      freed.unmap(0, 1);
      work.buffer = freed.at<char>(0);
      work.offset = 1024 * work.fault_thread;
    }
    return work;
  }

  // As with a stale index, the launch's arguments do not show where the access goes.
  static Work with_index_in_memory(Work work) {
    auto* index = allocate<uint64_t>(1);
    REQUIRE(cudaMemcpy(index, &work.offset, sizeof *index, cudaMemcpyHostToDevice) == cudaSuccess);
    work.index = index;
    work.offset = 0;
    return work;
  }

  void plant() {
    culprit_->work = planted_;
    if (!plan_.graph) return;
    std::vector<cudaGraphNode_t> nodes(plan_.step.size());
    size_t count = nodes.size();
    REQUIRE(cudaGraphGetNodes(captured_, nodes.data(), &count) == cudaSuccess);
    void* argument = &planted_;
    const cudaKernelNodeParams launch{reinterpret_cast<void*>(kLaunchers[culprit_->kernel].kernel), culprit_->blocks,
                                      culprit_->threads, 0, &argument};
    REQUIRE(cudaGraphExecKernelNodeSetParams(graph_, nodes[culprit_ - plan_.step.data()], &launch) == cudaSuccess);
  }

  void capture() {
    REQUIRE(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeGlobal) == cudaSuccess);
    submit_step();
    REQUIRE(cudaStreamEndCapture(streams_[0], &captured_) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&graph_, captured_, 0) == cudaSuccess);
  }

  void submit_step() {
    cudaLaunchAttribute dependent{};
    dependent.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    dependent.val.programmaticStreamSerializationAllowed = 1;
    for (const Operation& operation : plan_.step) {
      if (operation.all_reduce) {
        ring_->all_reduce_after(streams_[0]);
        continue;
      }
      const cudaLaunchConfig_t config{.gridDim = operation.blocks,
                                      .blockDim = operation.threads,
                                      .stream = streams_[operation.stream],
                                      .attrs = &dependent,
                                      .numAttrs = plan_.dependent ? 1U : 0U};
      kLaunchers[operation.kernel].launch(config, operation.work);
    }
  }

  Plan plan_;
  int pipe_;
  std::vector<cudaStream_t> streams_;
  volatile int* fired_ = nullptr;
  Ring* ring_ = nullptr;
  std::vector<Pages> buffers_;
  const uint4* weights_ = nullptr;
  size_t next_weight_ = 0;
  Operation* culprit_ = nullptr;
  Work planted_{};
  cudaGraph_t captured_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
};

void run_trial(const Plan& plan, const char* lock_file, int pipe) {
  if (plan.crowded_cpu >= 0) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(plan.crowded_cpu, &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  }
  Trial trial(plan, pipe);
  const int lock = open(lock_file, O_RDONLY | O_CLOEXEC);
  REQUIRE(flock(lock, LOCK_EX) == 0);
  trial.run();
  close(lock);
  const cudaError_t error = cudaDeviceSynchronize();
  std::printf("error %d\n", static_cast<int>(error));
  REQUIRE(error != cudaSuccess);
}

}  // namespace

int main(int argc, char** argv) try {
  alarm(kLifetimeSeconds);
  if (argc < 3) throw std::runtime_error("usage: trial PLAN LOCK|--peer|--time [PIPE]");
  std::ifstream file(argv[1]);
  Plan plan = read_plan(file);
  if (argv[2] == std::string("--time")) {
    for (Operation& operation : plan.step) operation.work.fault = Fault::kNone;
    std::printf("replay %f\n", Trial(plan, -1).time_replays());
    return 0;
  }
  const int pipe = argc > 3 ? std::stoi(argv[3]) : -1;
  const bool peer = argv[2] == std::string("--peer");
  peer ? run_peer(plan, pipe) : run_trial(plan, argv[2], pipe);
  std::fflush(stdout);
  // The runtime's exit handlers would wait for collectives that can no longer finish.
  _exit(peer ? 0 : 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "trial: %s\n", error.what());
  _exit(2);
}
