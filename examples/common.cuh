// What the C++ examples share: error checks, and a communicator over the ranks that a launcher started.
#pragma once

#include <cuda_runtime.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) check((call), #call)

[[noreturn]] inline void fail(const char* what, const char* why) {
  std::fprintf(stderr, "%s failed: %s\n", what, why);
  std::exit(EXIT_FAILURE);
}

inline void check(cudaError_t result, const char* call) {
  if (result != cudaSuccess) fail(call, cudaGetErrorString(result));
}

inline void check(ncclResult_t result, const char* call) {
  if (result != ncclSuccess) fail(call, ncclGetErrorString(result));
}

inline int number_from_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

inline int this_rank() { return number_from_environment("RANK", 0); }
inline int world_size() { return number_from_environment("WORLD_SIZE", 1); }

template <class T>
T* allocate(size_t count) {
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, count * sizeof(T)));
  return static_cast<T*>(memory);
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline void await_file(const std::string& path) {
  constexpr useconds_t kPause = 10'000;
  while (access(path.c_str(), F_OK) != 0) usleep(kPause);
}

// Rank 0 hands the id to the others through a file in the working directory.
inline void share_id(ncclUniqueId& id, const std::string& path) {
  const bool writes = this_rank() == 0;
  if (!writes) await_file(path);
  const std::string name = writes ? path + ".new" : path;
  std::FILE* file = std::fopen(name.c_str(), writes ? "wb" : "rb");
  if (file == nullptr) fail(name.c_str(), "cannot open it");
  const size_t moved = writes ? std::fwrite(&id, sizeof id, 1, file) : std::fread(&id, sizeof id, 1, file);
  if (std::fclose(file) != 0 || moved != 1 || std::rename(name.c_str(), path.c_str()) != 0) {
    fail(name.c_str(), "cannot pass NCCL's id through it");
  }
}

// Selects this rank's GPU and joins a new communicator of all ranks, which must be children of one launcher.
inline ncclComm_t join() {
  int devices = 0;
  CHECK(cudaGetDeviceCount(&devices));
  CHECK(cudaSetDevice(number_from_environment("LOCAL_RANK", 0) % devices));

  static int joined = 0;
  const std::string path = "nccl-id-" + std::to_string(getppid()) + "-" + std::to_string(joined++);
  ncclUniqueId id{};
  if (this_rank() == 0) CHECK(ncclGetUniqueId(&id));
  if (world_size() > 1) share_id(id, path);
  ncclComm_t communicator = nullptr;
  CHECK(ncclCommInitRank(&communicator, world_size(), id, this_rank()));
  if (this_rank() == 0) std::remove(path.c_str());
  return communicator;
}
