// Calls of NCCL 2.29 and 2.31, found by name since the build's nccl.h may lack them.
#include <dlfcn.h>

#include "cases.cuh"

namespace {

constexpr size_t kCount = 1024;

// The start of ncclCollConfig_t.
struct CollectiveConfig {
  size_t size = sizeof(CollectiveConfig);
  char others[44]{};
  int cta_policy = NCCL_CONFIG_UNDEF_INT;
};

template <class... Arguments>
void call(const std::string& name, Arguments... arguments) {
  static void* const nccl = dlopen("libnccl.so.2", RTLD_NOW);
  void* function = dlsym(nccl, name.c_str());
  if (function == nullptr) fail(name.c_str(), "this NCCL lacks it");
  check(reinterpret_cast<ncclResult_t (*)(Arguments...)>(function)(arguments...), name.c_str());
}

// Rank 0 passes a configuration and the others do not, so both forms must share one numbering.
template <class... Arguments>
void collective(Member& me, const std::string& name, Arguments... between) {
  const CollectiveConfig config;
  float* input = me.new_buffer(kCount * me.ranks);
  float* output = me.new_buffer(kCount * me.ranks);
  if (me.rank == 0) {
    call(name + "Config", input, output, kCount, ncclFloat, between..., me.communicator, me.stream, &config);
  } else {
    call(name, input, output, kCount, ncclFloat, between..., me.communicator, me.stream);
  }
  me.print_digest(name, output, kCount * me.ranks);
}

void configured() {
  Member me;
  collective(me, "ncclAllReduce", ncclSum);
  collective(me, "ncclBroadcast", 1);
  collective(me, "ncclReduce", ncclSum, 0);
  collective(me, "ncclAllGather");
  collective(me, "ncclReduceScatter", ncclSum);
  collective(me, "ncclAlltoAll");
  collective(me, "ncclGather", 0);
  collective(me, "ncclScatter", 1);
}

void configured_mismatch() {
  Member me;
  collective(me, "ncclAllReduce", me.rank == 0 ? ncclMax : ncclSum);
}

// A child of a communicator with that policy, and a buffer in one of its windows or in none.
struct Windowed : Member {
  float* buffer = new_buffer(2 * kCount * ranks);
  ncclWindow_t window = nullptr;

  explicit Windowed(int policy, bool registers = true) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.CTAPolicy = policy;
    CHECK(ncclCommSplit(communicator, 0, rank, &communicator, &config));
    CHECK(ncclCommSplit(communicator, 0, rank, &communicator, nullptr));
    float* registered = registers ? buffer : new_buffer(kCount);
    const size_t bytes = (registers ? 2 * kCount * ranks : kCount) * sizeof(float);
    CHECK(ncclCommWindowRegister(communicator, registered, bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
  }

  void gather(int policy = NCCL_CONFIG_UNDEF_INT) const {
    const CollectiveConfig config{.cta_policy = policy};
    call("ncclAllGatherConfig", buffer, buffer + kCount * ranks, kCount, ncclFloat, communicator, stream, &config);
  }

  void gather_and_finish(int policy = NCCL_CONFIG_UNDEF_INT) const {
    gather(policy);
    finish();
  }
};

void zero_in_a_graph() {
  const Windowed me(NCCL_CTA_POLICY_ZERO);
  int* counter = new_counter();
  cudaGraph_t graph = capture(me.stream, cudaStreamCaptureModeGlobal, [&] {
    increment<<<1, 1, 0, me.stream>>>(counter);
    me.gather();
  });
  replay(instantiate(graph), me.stream, 1);
}

void put() {
  const Windowed me(NCCL_CTA_POLICY_DEFAULT);
  call("ncclPutSignal", me.buffer + kCount, kCount, ncclFloat, me.rank, me.window, size_t{0}, 0, 0, 0U, me.communicator,
       me.stream);
  me.finish();
}

void zero_reduction() {
  const Windowed me(NCCL_CTA_POLICY_ZERO);
  CHECK(ncclAllReduce(me.buffer, me.buffer, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
  me.finish();
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kZero = NCCL_CTA_POLICY_ZERO, kDefault = NCCL_CTA_POLICY_DEFAULT;
  return run_cases(argc, argv,
                   {{"configured", configured},
                    {"configured_mismatch", configured_mismatch},
                    {"zero", [] { Windowed(kZero).gather_and_finish(); }},
                    {"zero_for_the_call", [] { Windowed(kDefault).gather_and_finish(kZero); }},
                    {"zero_in_a_graph", zero_in_a_graph},
                    {"put", put},
                    {"default", [] { Windowed(kDefault).gather_and_finish(); }},
                    {"default_for_the_call", [] { Windowed(kZero).gather_and_finish(kDefault); }},
                    {"zero_outside_windows", [] { Windowed(kZero, false).gather_and_finish(); }},
                    {"zero_reduction", zero_reduction}});
}
