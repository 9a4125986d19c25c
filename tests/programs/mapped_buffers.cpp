// An all-reduce on memory at the edges of what is mapped. The argument says where the buffer lies.
#include <cuda.h>

#include <map>

#include "common.cuh"

static void check(CUresult result, const char* call) { check(static_cast<cudaError_t>(result), call); }

namespace {

constexpr size_t kPage = 2 << 20;
constexpr size_t kBytes = 4096;
constexpr size_t kMappedPages = 2;
constexpr unsigned kValue = 3;

// Two mappings side by side, as in an expandable segment, with nothing mapped before or after them.
CUdeviceptr map_segment() {
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr reserved = 0;
  CHECK(cuMemAddressReserve(&reserved, (kMappedPages + 2) * kPage, 0, 0, 0));
  for (size_t page = 1; page <= kMappedPages; ++page) {
    CUmemGenericAllocationHandle physical = 0;
    CHECK(cuMemCreate(&physical, kPage, &properties, 0));
    CHECK(cuMemMap(reserved + page * kPage, kPage, 0, physical, 0));
    CHECK(cuMemSetAccess(reserved + page * kPage, kPage, &access, 1));
    CHECK(cuMemsetD32(reserved + page * kPage, kValue, kPage / sizeof kValue));
  }
  return reserved + kPage;
}

CUdeviceptr freed_buffer() {
  CUdeviceptr buffer = 0;
  CHECK(cuMemAlloc(&buffer, kPage));
  CHECK(cuMemFree(buffer));
  return buffer;
}

CUdeviceptr place_buffer(const std::string& place) {
  if (place == "freed") return freed_buffer();
  const std::map<std::string, size_t> offsets{{"start", 0},
                                              {"across", kPage - kBytes / 2},
                                              {"end", kMappedPages * kPage - kBytes},
                                              {"beyond", kMappedPages * kPage - kBytes / 2}};
  return map_segment() + offsets.at(place);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) fail(argv[0], "give start, across, end, beyond or freed");
  ncclComm_t communicator = join();
  CHECK(ncclAllReduce(allocate<int>(1), allocate<int>(1), 1, ncclInt, ncclSum, communicator, nullptr));
  CHECK(cudaDeviceSynchronize());
  auto* values = reinterpret_cast<int*>(place_buffer(argv[1]));
  constexpr size_t kCount = kBytes / sizeof(int);
  CHECK(ncclAllReduce(values, values, kCount, ncclInt, ncclSum, communicator, nullptr));  // [reduce]
  int ends[2] = {};
  CHECK(cudaMemcpy(&ends[0], values, sizeof(int), cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(&ends[1], values + kCount - 1, sizeof(int), cudaMemcpyDeviceToHost));
  std::printf("%d %d\n", ends[0], ends[1]);
  CHECK(ncclCommDestroy(communicator));
}
