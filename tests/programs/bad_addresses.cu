// One kernel touches an address that it must not, while kernels on three other streams are busy.
#include "cases.cuh"
#include "mappings.cuh"

__global__ void keep_busy(int* values) {
  constexpr int kPauses = 400;
  for (int i = 0; i < kPauses; ++i) __nanosleep(1'000'000);
  atomicAdd(values, 1);
}

__global__ void write_at(char* buffer, ptrdiff_t offset) { *reinterpret_cast<volatile int*>(buffer + offset) = 1; }

__global__ void read_at(const char* buffer, ptrdiff_t offset, int* out) {
  *out = *reinterpret_cast<const volatile int*>(buffer + offset);
}

namespace {

constexpr int kBusyStreams = 3;
constexpr size_t kGap = 7;

struct Setting {
  int* out = new_counter();
  Pages pages{2, kGap};
  char* buffer = pages.at<char>(0);
  ptrdiff_t page = pages.at<char>(1) - buffer;
  cudaStream_t stream = new_stream();

  // A kernel that is loaded at its first launch waits for those that are running.
  Setting() {
    write_at<<<1, 1, 0, stream>>>(buffer, 0);
    read_at<<<1, 1, 0, stream>>>(buffer, 0, out);
    increment<<<1, 1, 0, stream>>>(out);
    CHECK(cudaDeviceSynchronize());
  }

  void start_others() const {
    for (int i = 0; i < kBusyStreams; ++i) keep_busy<<<1, 1, 0, new_stream()>>>(out);
  }

  void write(char* base, ptrdiff_t offset) const {
    start_others();
    write_at<<<1, 1, 0, stream>>>(base, offset);  // [write]
    finish(base + offset);
  }

  void read(const char* base, ptrdiff_t offset) const {
    start_others();
    read_at<<<1, 1, 0, stream>>>(base, offset, out);  // [read]
    finish(base + offset);
  }

  static void finish(const void* address) {
    std::printf("address %#zx\n", reinterpret_cast<size_t>(address));
    CHECK(cudaDeviceSynchronize());
  }
};

void null() { Setting().read(nullptr, 64); }

void far() {
  const Setting it;
  it.write(it.buffer, ptrdiff_t{1} << 39);
}

// It lies far from every allocation too, and the access is not at its start.
void stray_pointer() {
  const Setting it;
  it.write(it.buffer + (ptrdiff_t{1} << 39), 1 << 20);
}

void past_the_end() {
  const Setting it;
  it.write(it.buffer, 2 * it.page + 8);
}

void before_the_start() {
  Setting it;
  const Pages later(kGap + 1);
  later.unmap(0, kGap + 1);
  later.map(kGap, 1);
  it.read(later.at<char>(kGap), -8);
}

void freed() {
  constexpr size_t kBytes = 64 << 20;
  const Setting it;
  char* memory = nullptr;
  CHECK(cudaMalloc(&memory, kBytes));  // [allocate_freed]
  CHECK(cudaFree(memory));             // [free]
  it.read(memory, kBytes / 2);
}

// The overrun ends in memory that was once another buffer's.
void past_the_end_into_freed() {
  const Setting it;
  it.pages.map(2, 1);
  it.pages.unmap(2, 1);
  it.write(it.buffer, 2 * it.page);
}

// The free waits for the kernel, and is the call that meets the error.
void misaligned_before_a_free() {
  const Setting it;
  char* memory = allocate<char>(4096);
  write_at<<<1, 1, 0, it.stream>>>(memory, 1001);
  CHECK(cudaFree(memory));
}

void misaligned_in_managed_memory() {
  const Setting it;
  char* memory = nullptr;
  CHECK(cudaMallocManaged(&memory, 4096));
  it.write(memory, 1001);
}

void misaligned() {
  const Setting it;
  it.write(it.buffer, 1001);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"null", null},
                    {"far", far},
                    {"stray", stray_pointer},
                    {"past_the_end", past_the_end},
                    {"before_the_start", before_the_start},
                    {"freed", freed},
                    {"into_freed", past_the_end_into_freed},
                    {"before_a_free", misaligned_before_a_free},
                    {"managed", misaligned_in_managed_memory},
                    {"misaligned", misaligned}});
}
