// Launches kernels without end, each with its number in its shape, and keeps the count of those whose call has
// returned in a file that outlives it.
#include <cuda_runtime.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdint>

__global__ void numbered() {}

int main(int, char** arguments) {
  auto* launched = static_cast<volatile uint64_t*>(
      mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[1], O_RDWR), 0));
  for (uint64_t number = 1;; ++number) {
    numbered<<<1 + number % 3, 1 + number % 2, number % 32749>>>();
    *launched = number;
  }
}
