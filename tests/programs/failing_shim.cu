// Goes through every handler of the shim while what the shim itself asks for fails, and prints each call's result and
// the data. Then a kernel faults. failing_preload.c has the kinds of failure.
//   failing_shim life KIND FIRST LAST   from the first call to the last, those requests of that kind fail
//   failing_shim rounds KIND            repeats the work for each N: the Nth request fails, then all from the Nth on
//   failing_shim unwind                 each real function throws, and is cancelled
//   failing_shim pending                the first calls come from a thread that is due to be cancelled
#include <cuda.h>

#include <climits>
#include <utility>
#include <vector>

#include "cases.cuh"
#include "observed_calls.cuh"

namespace {

constexpr size_t kCount = 50;
constexpr size_t kBytes = kCount * sizeof(int);
constexpr size_t kParts = 16;  // of a buffer; each holds kCount values for every rank
constexpr size_t kPage = 2 << 20;

long plan_failures(const char* kind, long first = 0, long last = 0) {
  return function_named<long(const char*, long, long)>("plan_failures")(kind, first, last);
}

void note(const char* what, unsigned long long value) { g_transcript += what + (": " + std::to_string(value)) + "\n"; }

struct Job {
  ncclComm_t communicator = join();
  cudaStream_t stream = new_stream();
  cudaFunction_t kernel = nullptr;

  Job() { CHECK(cudaGetFuncBySymbol(&kernel, reinterpret_cast<const void*>(increment))); }
};

// What a job does over and over. A real GPU can run all of it.
class Work {
 public:
  explicit Work(const Job& job) : job_(job) {
    must("cuStreamCreate", &side_, CU_STREAM_NON_BLOCKING);
    call("cuMemAlloc_v2", &input_, bytes_);
    call("cuMemAlloc_v2", &output_, bytes_);
    for (size_t i = 0; i < host_.size(); ++i) host_[i] = static_cast<int>(i) * 3 + this_rank();
    call("cuMemcpyHtoD_v2", input_, host_.data(), bytes_);
    call("cuMemsetD8_v2", output_, '\0', bytes_);
    call("cuCtxSynchronize");
    launches();
    collectives();
    graph();
    memory();
  }

 private:
  [[nodiscard]] CUdeviceptr part(size_t index) const { return output_ + index * kBytes * world_size(); }

  void launch(CUstream stream) {
    void* parameters[] = {&output_};
    call("cuLaunchKernel", job_.kernel, 1, 1, 1, 1, 1, 1, 0, stream, &parameters[0], kNull);
  }

  void exchange(CUdeviceptr output, CUstream stream, CUstream receiving = nullptr) const {
    const int peer = world_size() - 1 - this_rank();
    group([&] {
      call("ncclSend", input_, kCount, ncclInt, peer, job_.communicator, stream);
      call("ncclRecv", output, kCount, ncclInt, peer, job_.communicator, receiving != nullptr ? receiving : stream);
    });
  }

  void note_output() {
    call("cuCtxSynchronize");
    call("cuMemcpyDtoH_v2", host_.data(), output_, bytes_);
    note("output", std::hash<std::string_view>()({reinterpret_cast<char*>(host_.data()), bytes_}));
  }

  void launches() {
    CUevent event = nullptr;
    must("cuEventCreate", &event, CU_EVENT_DISABLE_TIMING);
    launch(job_.stream);
    call("cuEventRecord", event, job_.stream);
    call("cuStreamWaitEvent", side_, event, 0);
    void* parameters[] = {&output_};
    const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, side_};
    call("cuLaunchKernelEx", &config, job_.kernel, &parameters[0], kNull);
    call("cuStreamWriteValue32_v2", side_, output_ + 4, 7, 0);
    call("cuStreamWaitValue32_v2", side_, output_ + 4, 7, CU_STREAM_WAIT_VALUE_EQ);
    CUstreamBatchMemOpParams write{};
    write.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, output_ + 8, {9}};
    call("cuStreamBatchMemOp_v2", side_, 1, &write, 0);
    call("cuLaunchHostFunc", side_, static_cast<CUhostFn>([](void*) {}), kNull);
    call("cuMemsetD32Async", output_ + 12, 5, size_t{1}, CU_STREAM_PER_THREAD);
    call("cuEventSynchronize", event);
    call("cuEventQuery", event);
    call("cuStreamSynchronize", side_);
    call("cuStreamQuery", side_);
    call("cuEventDestroy_v2", event);
    note_output();
  }

  void collectives() {
    ncclComm_t all = job_.communicator;
    call("ncclAllReduce", input_, part(1), kCount, ncclInt, ncclSum, all, side_);
    call("ncclAllReduce", part(1), part(1), kCount, ncclInt, ncclSum, all, side_);
    call("ncclBcast", part(1), kCount, ncclInt, 0, all, side_);
    group([&] {
      call("ncclReduce", input_, part(2), kCount, ncclInt, ncclSum, 0, all, side_);
      call("ncclBroadcast", input_, part(3), kCount, ncclInt, 0, all, side_);
      call("ncclAllGather", input_, part(4), kCount, ncclInt, all, side_);
      call("ncclReduceScatter", input_, part(5), kCount, ncclInt, ncclSum, all, side_);
    });
    exchange(part(6), side_);
    call("cuStreamSynchronize", side_);
    // Under strict mode, a group on two streams ends in an error if events keep failing, as it does if copies do.
    exchange(part(7), job_.stream, std::getenv("NCCLGUARD_CANARY") == nullptr ? side_ : nullptr);
    ncclResult_t state = ncclInternalError;
    call("ncclCommGetAsyncError", all, &state);
    note("state", state);
    note_output();
  }

  void graph() {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    CUgraphExecUpdateResultInfo outcome{};
    call("cuStreamBeginCapture_v2", side_, CU_STREAM_CAPTURE_MODE_RELAXED);
    launch(side_);
    launch(side_);
    call("cuMemcpyDtoDAsync_v2", part(8), input_, kBytes, side_);
    call("ncclAllReduce", part(8), part(9), kCount, ncclInt, ncclSum, job_.communicator, side_);
    exchange(part(10), side_);
    call("cuStreamEndCapture", side_, &graph);
    call("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    call("cuGraphExecUpdate_v2", executable, graph, &outcome);
    call("cuGraphDestroy", graph);
    call("cuGraphLaunch", executable, side_);
    call("cuGraphLaunch", executable, side_);
    note_output();
    call("cuGraphExecDestroy", executable);
  }

  // A red zone must not show in a size.
  void memory() {
    CUdeviceptr other = 0;
    size_t size = 0;
    call("cuMemGetAddressRange_v2", &other, &size, input_);
    note("size", size);
    call("cuPointerGetAttribute", &size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, output_);
    note("size", size);
    call("cuMemAllocAsync", &other, kBytes, side_);
    call("cuMemFreeAsync", other, side_);
    call("cuStreamSynchronize", side_);
    call("cuMemFree_v2", input_);
    call("cuMemFree_v2", output_);
    call("cuStreamDestroy_v2", side_);
  }

  const Job& job_;
  const size_t bytes_ = kParts * kBytes * world_size();
  std::vector<int> host_ = std::vector<int>(bytes_ / sizeof(int));
  CUstream side_ = nullptr;
  CUdeviceptr input_ = 0;
  CUdeviceptr output_ = 0;
};

void contexts() {
  CUcontext context = nullptr;
  CUdeviceptr memory = 0;
  void* found = nullptr;
  call("cuInit", 0);
  call("cuGetProcAddress_v2", "cuMemAlloc", &found, CUDA_VERSION, 0ULL, kNull);
  must("cuCtxCreate_v2", &context, 0, 0);
  call("cuMemAlloc_v2", &memory, kBytes);
  call("cuCtxDestroy_v2", context);
  must("cuDevicePrimaryCtxRetain", &context, 0);
  must("cuCtxSetCurrent", context);
  call("cuMemAlloc_v2", &memory, kBytes);
  call("cuDevicePrimaryCtxReset_v2", 0);
  call("cuDevicePrimaryCtxRelease_v2", 0);
}

void rarer_graph_calls(const Job& job) {
  int* counter = new_counter();
  void* parameters[] = {&counter};
  const CUDA_KERNEL_NODE_PARAMS launch{job.kernel, 1, 1, 1, 1, 1, 1, 0, parameters};
  CUgraph graph = nullptr;
  CUgraph clone = nullptr;
  CUgraphNode first = nullptr;
  CUgraphNode second = nullptr;
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS options{};
  unsigned enabled = 0;
  cuuint64_t flags = 1;
  call("cuGraphCreate", &graph, 0);
  call("cuGraphAddKernelNode_v2", &first, graph, kNull, size_t{0}, &launch);
  call("cuGraphAddKernelNode_v2", &second, graph, &first, size_t{1}, &launch);
  call("cuGraphClone", &clone, graph);
  call("cuGraphInstantiateWithParams", &executable, graph, &options);
  call("cuGraphExecKernelNodeSetParams_v2", executable, first, &launch);
  call("cuGraphNodeSetEnabled", executable, second, 0);
  call("cuGraphNodeGetEnabled", executable, second, &enabled);
  call("cuGraphExecGetFlags", executable, &flags);
  call("cuGraphLaunch", executable, job.stream);
  g_transcript += std::to_string(read_counter(counter)) + " " + std::to_string(enabled + flags + options.flags) + "\n";
  // The simulator has none of these.
  CUgraphExec none = nullptr;
  call("cuGraphInstantiate_v2", &none, kNull, kNull, kNull, size_t{0});
  call("cuGraphExecKernelNodeSetParams", executable, first, &launch);
  call("cuGraphExecNodeSetParams", executable, first, kNull);
  call("cuGraphExecHostNodeSetParams", executable, first, kNull);
  call("cuGraphExecChildGraphNodeSetParams", executable, first, clone);
  call("cuGraphUpload", executable, job.stream);
  CUstream stream = nullptr;
  call("cuGreenCtxStreamCreate", &stream, kNull, 0, 0);
  call("cuStreamCreateWithPriority", &stream, 0, 0);
}

// Only for the simulator. It lacks some of these calls, so their arguments mean little.
void rarer_driver_calls(const Job& job) {
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle physical = 0;
  CUdeviceptr memory = 0;
  must("cuMemAddressReserve", &memory, kPage, size_t{0}, kNull, 0ULL);
  call("cuMemCreate", &physical, kPage, &properties, 0ULL);
  call("cuMemMap", memory, kPage, size_t{0}, physical, 0ULL);
  call("cuMemUnmap", memory, kPage);
  call("cuMemAllocManaged", &memory, kBytes, 1);
  CUevent event = nullptr;
  CUstreamCaptureStatus status{};
  call("cuEventCreate", &event, 0);
  call("cuStreamIsCapturing", job.stream, &status);
  size_t pitch = kBytes;
  call("cuMemAllocPitch_v2", &memory, &pitch, kBytes, size_t{1}, 4);
  void* pinned = nullptr;
  call("cuMemHostAlloc", &pinned, kBytes, 0);
  call("cuMemAlloc_v2", &memory, kBytes);
  CUipcMemHandle shared{};
  call("cuIpcGetMemHandle", &shared, memory);
  call("cuPointerGetAttributes", 0, kNull, kNull, memory);
  call("cuMemcpyPeer", memory, kNull, memory, kNull, kBytes);
  call("cuMemcpy2D_v2", kNull);
  call("cuMemsetD2D8_v2", memory, kBytes, '\0', kBytes, size_t{1});

  CUmodule module = nullptr;
  cudaKernel_t kernel = nullptr;
  CUfunction function = nullptr;
  must("cuModuleLoadData", &module, "");
  call("cuModuleGetFunction", &function, module, "ncclguard_mark");
  call("cuModuleUnload", module);
  CHECK(cudaGetKernel(&kernel, reinterpret_cast<const void*>(increment)));
  call("cuKernelGetFunction", &function, kernel);
  call("cuLaunch", function);
  call("cuStreamBeginCaptureToGraph", kNull, kNull, kNull, kNull, size_t{0}, CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  call("cuStreamEndCapture", kNull, &graph);
  rarer_graph_calls(job);
  call("cuStreamSynchronize", job.stream);
  call("cudaEventQuery", kNull);
  call("cuGreenCtxDestroy", kNull);
}

void rarer_nccl_calls(const Job& job) {
  ncclUniqueId id{};
  ncclComm_t made[6] = {};
  call("ncclGetUniqueId", &id);
  call("ncclCommInitRank", &made[0], 1, id, 0);
  call("ncclGetUniqueId", &id);
  call("ncclCommInitRankScalable", &made[1], 1, 0, 1, &id, kNull);
  call("ncclCommInitAll", &made[2], 1, kNull);
  group([&] { call("ncclCommSplit", made[0], 0, 0, &made[3], kNull); });
  int excluded = 1;
  call("ncclCommShrink", made[0], &excluded, 0, &made[4], kNull, 0);
  call("ncclCommGrow", made[0], 2, &id, 0, &made[5], kNull);

  ncclComm_t all = made[0];
  int* values = allocate<int>(5 * kCount);
  CHECK(cudaMemset(values, 0, 5 * kBytes));
  CHECK(cudaMemset(values, 1, kBytes));
  CHECK(cudaDeviceSynchronize());
  call("ncclAlltoAll", values, values + kCount, kCount, ncclInt, all, job.stream);
  call("ncclGather", values, values + 2 * kCount, kCount, ncclInt, 0, all, job.stream);
  call("ncclScatter", values, values + 3 * kCount, kCount, ncclInt, 0, all, job.stream);
  call("ncclGroupStart");
  call("ncclGroupSimulateEnd", kNull);
  void* handle = nullptr;
  call("ncclCommRegister", all, values, kBytes, &handle);
  call("ncclCommDeregister", all, handle);
  call("ncclCommWindowRegister", all, values + 4 * kCount, kBytes, &handle, 0);
  call("ncclPutSignal", values, kCount, ncclInt, 0, handle, size_t{0}, 0, 0, 0, all, job.stream);
  call("ncclSignal", 0, 0, 0, 0, all, job.stream);
  call("ncclWaitSignal", 0, kNull, all, job.stream);
  for (size_t part = 1; part < 5; ++part) note("value", read_counter(values + part * kCount));

  call("ncclCommRevoke", made[1], 0);
  call("ncclCommAbort", made[1]);
  call("ncclCommFinalize", made[2]);
  for (ncclComm_t each : {made[0], made[2], made[3], made[4]}) call("ncclCommDestroy", each);
}

// Its operations are launched by a thread of NCCL's.
void non_blocking_communicator(const Job& job) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t child = nullptr;
  const auto await = [&] {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) CHECK(ncclCommGetAsyncError(child, &state));
  };
  ncclUniqueId id{};
  call("ncclGetUniqueId", &id);
  call("ncclCommInitRankConfig", &child, 1, id, 0, &config);
  await();
  int* counter = new_counter();
  increment<<<1, 1, 0, job.stream>>>(counter);
  call("ncclAllReduce", counter, counter, size_t{1}, ncclInt, ncclSum, child, job.stream);
  await();
  note("value", read_counter(counter));
  call("ncclCommDestroy", child);
}

void print_transcript() { std::fputs(std::exchange(g_transcript, {}).c_str(), stdout); }

// On the stream that has been through it all.
void end_in_a_fault(const Job& job, const char* failing = "") {
  if (world_size() > 1) return CHECK(ncclCommDestroy(job.communicator));
  int* counter = new_counter();
  increment<<<1, 1, 0, job.stream>>>(counter);
  CHECK(cudaStreamSynchronize(job.stream));
  plan_failures(failing, 1, LONG_MAX);
  store_at<<<1, 1, 0, job.stream>>>(counter, kWild);  // [fault]
  SHOW(cudaStreamSynchronize(job.stream));
}

void life(const char* kind, long first, long last) {
  plan_failures(kind, first, last);
  contexts();
  const Job job;
  const Work work(job);
  rarer_driver_calls(job);
  rarer_nccl_calls(job);
  non_blocking_communicator(job);
  std::fprintf(stderr, "requests: %ld\n", plan_failures(""));
  print_transcript();
  std::fprintf(stderr, "staged: %d\n", g_staged);

  // The shim records a fault without the heap. It then aborts on a thread of its own, if it can get one.
  end_in_a_fault(job, std::strcmp(kind, "system") == 0 ? kind : "heap");
  g_unwinds = false;
  call("ncclCommAbort", job.communicator);
  print_transcript();
}

// Only rank 0 has failures. It tells the other whether its last round had one.
bool any_rank(const Job& job, int failed) {
  static int* const flag = new_counter();
  CHECK(cudaMemcpyAsync(flag, &failed, sizeof failed, cudaMemcpyHostToDevice, job.stream));
  CHECK(ncclAllReduce(flag, flag, 1, ncclInt, ncclMax, job.communicator, job.stream));
  return read_counter(flag) != 0;
}

void rounds(const char* kind) {
  const Job job;
  const auto round = [&](long first, long last) {
    g_transcript.clear();
    g_staged = 0;
    plan_failures(this_rank() == 0 ? kind : "", first, last);
    const Work work(job);
    return plan_failures("") >= first;
  };
  round(0, 0);
  const std::string expected = g_transcript;
  const int staged = g_staged;
  long number = 1;
  for (bool failed = true; failed; ++number) {
    for (const long last : {LONG_MAX, number}) {
      failed = any_rank(job, round(number, last));
      if (g_transcript == expected) continue;
      print_transcript();
      fail(("the round with failures from " + std::to_string(number)).c_str(), "its results differ");
    }
  }
  round(0, 0);
  if (g_staged != staged) fail("the last round", "it staged other buffers than the first");
  print_transcript();
  std::fprintf(stderr, "requests: %ld\nstaged: %d\n", number - 2, staged);
  end_in_a_fault(job);
}

void* allocate_before_the_end(void* context) {
  static CUdeviceptr memory = 0;
  must("cuCtxSetCurrent", context);
  pthread_cancel(pthread_self());
  must("cuMemAlloc_v2", &memory, kBytes);
  return &memory;
}

void pending() {
  CUcontext context = nullptr;
  must("cuInit", 0);
  must("cuCtxCreate_v2", &context, 0, 0);
  pthread_t thread{};
  void* outcome = nullptr;
  pthread_create(&thread, nullptr, allocate_before_the_end, context);
  pthread_join(thread, &outcome);
  std::puts(outcome == PTHREAD_CANCELED ? "cancelled" : "returned");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) == nullptr) fail("dlopen", dlerror());
  observe_this_thread();
  g_unwinds = mode == "unwind";
  if (mode == "life" && argc == 5) {
    life(argv[2], std::atol(argv[3]), std::atol(argv[4]));
  } else if (mode == "rounds" && argc == 3) {
    rounds(argv[2]);
  } else if (mode == "unwind") {
    life("", 0, 0);
  } else if (mode == "pending") {
    pending();
  } else {
    fail(argv[0], "give life, rounds, unwind or pending, with its arguments");
  }
}
