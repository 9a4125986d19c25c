// Communicators made in every way. Each does a number of all-reduces that no other does, which is how a test tells
// them apart in the dossier.
#include <vector>

#include "cases.cuh"

namespace {

void use(ncclComm_t communicator, int times) {
  if (communicator == nullptr) return;
  int* value = new_counter();
  for (int i = 0; i < times; ++i) CHECK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, communicator, nullptr));
  CHECK(cudaDeviceSynchronize());
  CHECK(ncclCommDestroy(communicator));
}

ncclComm_t split(ncclComm_t parent, int color) {
  ncclComm_t child = nullptr;
  CHECK(ncclCommSplit(parent, color, -this_rank(), &child, nullptr));
  return child;
}

ncclComm_t shrink(ncclComm_t parent, std::vector<int> excluded) {
  ncclComm_t child = nullptr;
  if (std::count(excluded.begin(), excluded.end(), this_rank()) != 0) return nullptr;
  CHECK(ncclCommShrink(parent, excluded.data(), excluded.size(), &child, nullptr, NCCL_SHRINK_DEFAULT));
  return child;
}

// For four ranks.
void family() {
  const int rank = this_rank();
  ncclComm_t world = join();
  use(split(world, 0), 1);
  use(split(world, 0), 2);
  use(split(world, rank % 2), 3 + rank % 2);
  use(split(world, rank == 0 ? NCCL_SPLIT_NOCOLOR : 0), 5);
  use(shrink(world, {3}), 6);
  use(shrink(world, {3}), 7);
  use(shrink(world, rank == 2 ? std::vector{0, 1} : std::vector{1, 0}), 8);
  ncclComm_t child = split(world, 0);
  use(split(child, 0), 9);
  use(child, 10);
  use(world, 11);
}

// Under NCCL_COMM_ID all three have the same unique id.
void recreate() {
  for (const int times : {1, 2, 3}) use(join(), times);
}

void scalable() {
  CHECK(cudaSetDevice(0));
  ncclUniqueId ids[2] = {};
  for (const int index : {0, 1}) {
    if (this_rank() == 0) CHECK(ncclGetUniqueId(&ids[index]));
    share_id(ids[index], "scalable-id-" + std::to_string(index));
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t communicator = nullptr;
  CHECK(ncclCommInitRankScalable(&communicator, world_size(), this_rank(), 2, ids, &config));
  use(communicator, 1);
}

// One thread drives every GPU, and its current device is not the communicator's.
void drive_all(const std::vector<ncclComm_t>& communicators, int times) {
  constexpr size_t kCount = 1000;
  const int devices = static_cast<int>(communicators.size());
  std::vector<float*> buffers;
  std::vector<cudaStream_t> streams;
  for (int device = 0; device < devices; ++device) {
    CHECK(cudaSetDevice(device));
    buffers.push_back(allocate<float>(2 * kCount));
    streams.push_back(new_stream());
    refill<<<1, kThreads, 0, streams.back()>>>(buffers.back(), kCount, static_cast<float>(device + 1));
  }
  for (int i = 0; i < times; ++i) {
    CHECK(ncclGroupStart());
    for (int d = 0; d < devices; ++d) {
      CHECK(ncclAllReduce(buffers[d], buffers[d] + kCount, kCount, ncclFloat, ncclSum, communicators[d], streams[d]));
    }
    CHECK(ncclGroupEnd());
  }
  int current = 0;
  CHECK(cudaGetDevice(&current));
  SHOW(current);
  for (int device = 0; device < devices; ++device) {
    float sum = 0;
    CHECK(cudaStreamSynchronize(streams[device]));
    CHECK(cudaMemcpy(&sum, buffers[device] + kCount, sizeof sum, cudaMemcpyDeviceToHost));
    SHOW(sum);
    CHECK(ncclCommDestroy(communicators[device]));
  }
}

void one_process() {
  int devices = 0;
  CHECK(cudaGetDeviceCount(&devices));
  std::vector<ncclComm_t> communicators(devices);
  CHECK(ncclCommInitAll(communicators.data(), devices, nullptr));
  drive_all(communicators, 1);

  ncclUniqueId id;
  CHECK(ncclGetUniqueId(&id));
  CHECK(ncclGroupStart());
  for (int device = 0; device < devices; ++device) {
    CHECK(cudaSetDevice(device));
    CHECK(ncclCommInitRank(&communicators[device], devices, id, device));
  }
  CHECK(ncclGroupEnd());
  drive_all(communicators, 2);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"family", family}, {"recreate", recreate}, {"scalable", scalable}, {"one_process", one_process}});
}
