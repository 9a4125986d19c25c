// What `ncclguard doctor` runs under the shim, one check to a process so that a hang or a fault ends only that check.
//   probe list            prints each GPU's PCI address and name
//   probe reduce GPU...   makes an all-reduce among these GPUs, and checks every element on each
//   probe fault GPU       fails a device assert amid healthy kernels
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nccl.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

constexpr unsigned kThreads = 256;
constexpr unsigned kBlocks = 256;
constexpr unsigned kElements = kThreads * kBlocks;
constexpr size_t kBytes = kElements * sizeof(unsigned);

// Differs by place and by rank, so that a lost, repeated or misplaced share shows in the sum.
__host__ __device__ unsigned share(unsigned index, unsigned rank) { return (index + 1) * 2654435761U * (2 * rank + 1); }

__global__ void fill_share(unsigned* values, unsigned rank) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = share(index, rank);
}

__global__ void planted_fault(const unsigned* values) { assert(values[0] == 0 && "planted by ncclguard doctor"); }

namespace {

// Exits at once: tearing down a context that is in trouble can hang.
[[noreturn]] void give_up(const std::string& reason) {
  std::printf("%s\n", reason.c_str());
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

// NCCL is the node's or the job's, so it is opened and not linked.
void* find_in_nccl(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) give_up(std::string(dlerror()) + "; put the folder of the job's NCCL on LD_LIBRARY_PATH");
  void* function = dlsym(library, name);
  if (function == nullptr) give_up(dlerror());
  return function;
}
#define NCCL(name) reinterpret_cast<decltype(&name)>(find_in_nccl(#name))

void require(cudaError_t result, const char* what) {
  if (result != cudaSuccess) give_up(std::string(what) + ": " + cudaGetErrorString(result));
}

void require(ncclResult_t result, const char* what) {
  if (result != ncclSuccess) give_up(std::string(what) + ": " + NCCL(ncclGetErrorString)(result));
}

struct Seat {
  int device = 0;
  cudaStream_t stream = nullptr;
  unsigned* input = nullptr;
  unsigned* output = nullptr;
};

Seat take_seat(int device, unsigned rank) {
  Seat seat{device};
  require(cudaSetDevice(device), "cudaSetDevice");
  require(cudaStreamCreateWithFlags(&seat.stream, cudaStreamNonBlocking), "cudaStreamCreate");
  require(cudaMalloc(&seat.input, kBytes), "cudaMalloc");
  require(cudaMalloc(&seat.output, kBytes), "cudaMalloc");
  fill_share<<<kBlocks, kThreads, 0, seat.stream>>>(seat.input, rank);
  require(cudaGetLastError(), "a kernel's launch");
  require(cudaStreamSynchronize(seat.stream), "a kernel");
  return seat;
}

void list_gpus() {
  int version = 0;
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0) {
    give_up("no NVIDIA driver was found; `ncclguard doctor --simulator` needs none");
  }
  int count = 0;
  require(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp gpu{};
    require(cudaGetDeviceProperties(&gpu, device), "cudaGetDeviceProperties");
    std::printf("%04x:%02x:%02x.0 %s\n", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID, gpu.name);
  }
}

void check_sums(const Seat& seat, size_t ranks) {
  std::vector<unsigned> sums(kElements);
  require(cudaSetDevice(seat.device), "cudaSetDevice");
  require(cudaStreamSynchronize(seat.stream), "the all-reduce");
  require(cudaMemcpy(sums.data(), seat.output, kBytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
  for (unsigned index = 0; index < kElements; ++index) {
    unsigned expected = 0;
    for (unsigned rank = 0; rank < ranks; ++rank) expected += share(index, rank);
    if (sums[index] != expected) {
      give_up("wrong sum at element " + std::to_string(index) + " on GPU " + std::to_string(seat.device));
    }
  }
}

void reduce(const std::vector<int>& devices) {
  std::vector<Seat> seats;
  seats.reserve(devices.size());
  for (const int device : devices) seats.push_back(take_seat(device, static_cast<unsigned>(seats.size())));
  std::vector<ncclComm_t> ends(devices.size());
  require(NCCL(ncclCommInitAll)(ends.data(), static_cast<int>(devices.size()), devices.data()), "ncclCommInitAll");
  require(NCCL(ncclGroupStart)(), "ncclGroupStart");
  for (size_t rank = 0; rank < seats.size(); ++rank) {
    const Seat& seat = seats[rank];
    require(NCCL(ncclAllReduce)(seat.input, seat.output, kElements, ncclUint32, ncclSum, ends[rank], seat.stream),
            "ncclAllReduce");
  }
  require(NCCL(ncclGroupEnd)(), "ncclGroupEnd");
  for (const Seat& seat : seats) check_sums(seat, seats.size());
  for (ncclComm_t end : ends) require(NCCL(ncclCommDestroy)(end), "ncclCommDestroy");
}

void plant_fault(int device) {
  const Seat seat = take_seat(device, 0);
  fill_share<<<kBlocks, kThreads, 0, seat.stream>>>(seat.output, 0);
  planted_fault<<<1, 1, 0, seat.stream>>>(seat.output);
  fill_share<<<kBlocks, kThreads, 0, seat.stream>>>(seat.output, 0);
  const cudaError_t result = cudaStreamSynchronize(seat.stream);
  if (result == cudaSuccess) give_up("the GPU did not report the fault");
  if (result != cudaErrorAssert) require(result, "a kernel");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string verb = argc > 1 ? argv[1] : "";
  std::vector<int> devices;
  for (int index = 2; index < argc; ++index) devices.push_back(std::atoi(argv[index]));
  if (verb == "list") {
    list_gpus();
  } else if (verb == "reduce" && !devices.empty()) {
    reduce(devices);
  } else if (verb == "fault" && devices.size() == 1) {
    plant_fault(devices.front());
  } else {
    give_up("usage: probe list | reduce GPU... | fault GPU");
  }
}
