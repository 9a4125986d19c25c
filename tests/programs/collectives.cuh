// What the collectives_*.cu programs share: test data, digests, and ways to put ranks and streams in a known order.
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "common.cuh"

constexpr unsigned kThreads = 128;
constexpr useconds_t kMillisecond = 1000;

inline unsigned blocks_for(size_t count) {
  constexpr size_t kPerBlock = size_t{kThreads} * 256;
  constexpr size_t kMostBlocks = 1024;
  return static_cast<unsigned>(std::min(count / kPerBlock + 1, kMostBlocks));
}

#define FOR_EACH_INDEX(i, count) \
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < (count); i += size_t{gridDim.x} * blockDim.x)

__device__ inline unsigned long long scramble(unsigned long long word) {
  word *= 0x9e3779b97f4a7c15ULL;
  return (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9ULL;
}

// The values use the whole mantissa, so that a changed order of summation shows.
__global__ void write_pattern(float* values, size_t count, unsigned long long seed) {
  FOR_EACH_INDEX(i, count) values[i] = static_cast<float>(scramble(i + (seed << 32)) >> 40) / 3e6F;
}

__global__ void add_digest(const unsigned* words, size_t count, unsigned long long* digest) {
  unsigned long long sum = 0;
  FOR_EACH_INDEX(i, count) sum += scramble(i << 32 | words[i]);
  atomicAdd(digest, sum);
}

__global__ void refill(float* values, size_t count, float value) { FOR_EACH_INDEX(i, count) values[i] = value; }

// Whether the flag was set within about this many seconds.
__device__ inline bool await_flag(const volatile int* flag, int seconds) {
  for (int naps = 0; naps < seconds * 1000 && *flag == 0; ++naps) __nanosleep(1'000'000);
  return *flag != 0;
}

__global__ void hold_stream(const volatile int* released) { await_flag(released, 10); }

// A word that host and device both see.
inline volatile int* new_flag() {
  void* flag = nullptr;
  CHECK(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped));
  return static_cast<volatile int*>(std::memset(flag, 0, sizeof(int)));
}

inline void touch(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "w");
  if (file == nullptr || std::fclose(file) != 0) fail(path.c_str(), "cannot create it");
}

// Waits until the test has looked at the running job.
inline void gate(const char* name) {
  std::printf("at gate %s.\n", name);
  await_file(name);
}

// A barrier that makes no NCCL call.
inline void meet(const std::string& name) {
  touch(name + std::to_string(this_rank()));
  for (int peer = 0; peer < world_size(); ++peer) await_file(name + std::to_string(peer));
}

struct Member {
  ncclComm_t communicator = join();
  int rank = this_rank();
  int ranks = world_size();
  cudaStream_t stream = new_stream();
  cudaStream_t side = new_stream();
  unsigned long long* digest_word = allocate<unsigned long long>(1);
  unsigned long long buffers = 0;

  // Its contents differ from those of every other buffer of the job.
  float* new_buffer(size_t count) {
    auto* values = allocate<float>(std::max<size_t>(count, 1));
    write_pattern<<<blocks_for(count), kThreads, 0, stream>>>(values, count, ++buffers * ranks + rank);
    finish();
    return values;
  }

  void print_digest(const std::string& label, const float* values, size_t count) const {
    unsigned long long digest = 0;
    const auto* words = reinterpret_cast<const unsigned*>(values);
    CHECK(cudaMemsetAsync(digest_word, 0, sizeof digest, stream));
    add_digest<<<blocks_for(count), kThreads, 0, stream>>>(words, count, digest_word);
    CHECK(cudaMemcpyAsync(&digest, digest_word, sizeof digest, cudaMemcpyDeviceToHost, stream));
    finish();
    std::printf("%s: %016llx\n", label.c_str(), digest);
  }

  void finish() const {
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaStreamSynchronize(side));
  }
};

struct Scenario {
  const char* name;
  void (*run)(Member&);
};

// Runs the scenarios that the arguments name, one after another on one communicator.
inline int run_scenarios(int argc, char** argv, std::initializer_list<Scenario> scenarios) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Member member;
  for (int i = 1; i < argc; ++i) {
    const auto named = [&](const Scenario& scenario) { return std::strcmp(scenario.name, argv[i]) == 0; };
    const Scenario* scenario = std::find_if(scenarios.begin(), scenarios.end(), named);
    if (scenario == scenarios.end()) fail(argv[i], "no such scenario");
    scenario->run(member);
    member.finish();
  }
  CHECK(ncclCommDestroy(member.communicator));
  return EXIT_SUCCESS;
}
