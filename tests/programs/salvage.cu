// The salvage calls of the C API. The arguments are steps: most make a buffer, cause an error or salvage all buffers.
#include <fcntl.h>
#include <ncclguard/ncclguard.h>
#include <pthread.h>
#include <sys/wait.h>

#include <cassert>
#include <cerrno>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cases.cuh"
#include "mappings.cuh"

namespace c10 {
struct DistBackendError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}  // namespace c10

__global__ void load_from(int* values, size_t index) { values[0] = values[index]; }
__global__ void check_token(const int* token) { assert(*token < 0); }

__global__ void fill_late(char* bytes, size_t count, char value, int milliseconds) {
  for (int naps = 0; naps < milliseconds; ++naps) __nanosleep(1'000'000);
  for (size_t i = 0; i < count; ++i) bytes[i] = value;
}

namespace {

constexpr size_t kMebibyte = 1 << 20;
constexpr size_t kSmall = 1001;  // it gets a red zone

struct Buffer {
  std::string name;
  char* address;
  std::vector<char> expected;
};
std::vector<Buffer> g_buffers;
cudaStream_t g_stream = nullptr;
volatile int* g_released = nullptr;

// Every byte is "s" to "z", so that a test can search files for a run of them.
void add(const char* name, void* address, size_t bytes) {
  std::vector<char> contents(bytes);
  static unsigned long long seed = 1;
  for (char& byte : contents) byte = static_cast<char>('s' + ((seed = seed * 6364136223846793005ULL + 1) >> 61));
  CHECK(cudaMemcpy(address, contents.data(), bytes, cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());
  g_buffers.push_back({name, static_cast<char*>(address), contents});
}

void plain() {
  add("small", allocate<char>(kSmall), kSmall);
  add("neighbour", allocate<char>(kSmall), kSmall);
  add("inside", allocate<char>(24 * kMebibyte) + 3, 21 * kMebibyte + 5);
}

// It starts inside the first of three mappings, and ends inside the last.
void spanning(int handle_types) {
  const Pages pages(1, 6, handle_types);
  pages.map(1, 4);
  pages.map(5, 1);
  add("spanning", pages.at<char>(0) + 7, pages.at<char>(5) - pages.at<char>(0) + 11);
}

void pooled() {
  void* memory = nullptr;
  CHECK(cudaMallocAsync(&memory, kSmall, nullptr));
  add("pooled", memory, kSmall);
}

void managed() {
  void* memory = nullptr;
  CHECK(cudaMallocManaged(&memory, kSmall));
  add("managed", memory, kSmall);
}

void too_long() {
  g_buffers.push_back({"too_long", allocate<char>(kSmall), std::vector<char>(kSmall + 1)});
  const Pages pages(1, 2);
  pages.map(2, 1);
  g_buffers.push_back({"gap", pages.at<char>(0), std::vector<char>(pages.at<char>(3) - pages.at<char>(0))});
}

void freed() {
  add("freed", allocate<char>(8 * kMebibyte), kSmall);
  CHECK(cudaFree(g_buffers.back().address));
}

// Other memory takes the place of memory that has been salvaged.
void reused() {
  const Pages pages(1);
  char* first = allocate<char>(8 * kMebibyte);
  std::vector<char> copy(kSmall);
  SHOW(ncclguardSalvage(copy.data(), first, kSmall) + ncclguardSalvage(copy.data(), pages.at<char>(0), kSmall));
  CHECK(cudaFree(first));
  pages.unmap(0, 1);
  pages.map(0, 1);
  add("reallocated", allocate<char>(8 * kMebibyte), kSmall);
  add("remapped", pages.at<char>(0), kSmall);
}

// Adds a buffer, and returns the launch that gives it the expected contents.
auto add_written_late() {
  add("written_late", allocate<char>(kSmall), kSmall);
  char* address = g_buffers.back().address;
  g_buffers.back().expected.assign(kSmall, 'n');
  fill_late<<<1, 1>>>(address, 0, 0, 0);  // loading it later could wait for the GPU
  CHECK(cudaDeviceSynchronize());
  return [address](cudaStream_t stream, int milliseconds) {
    fill_late<<<1, 1, 0, stream>>>(address, kSmall, 'n', milliseconds);
  };
}

void written_after_many_waits() {
  const auto write = add_written_late();
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  for (int wait = 0; wait < 100; ++wait) {
    fill_late<<<1, 1, 0, first>>>(nullptr, 0, 0, wait == 0 ? 500 : 0);
    order_after(second, first);
  }
  write(second, 500);
}

void busy() { hold_stream<<<1, 1, 0, g_stream = new_stream()>>>(g_released = new_flag()); }

void release() {
  *g_released = 1;
  CHECK(cudaStreamSynchronize(g_stream));
}

struct Gatherer : Member {
  float* input = new_buffer(kSmall);
  float* output = new_buffer(ranks * kSmall);

  Gatherer() {
    gather();
    finish();
  }
  ~Gatherer() {
    finish();
    CHECK(ncclCommDestroy(communicator));
  }
  void gather() const { CHECK(ncclAllGather(input, output, kSmall, ncclFloat, communicator, stream)); }
};

// Rank 0 waits behind an all-gather, which the others join only once it has salvaged on another thread.
void stuck(void (*wait)(cudaStream_t, int*), void (*meanwhile)()) {
  int* spare = new_counter();
  increment<<<1, 1>>>(spare);
  const Gatherer member;
  if (member.rank != 0) await_file("salvaged");
  g_buffers.push_back({"gathered", reinterpret_cast<char*>(member.output + kSmall), std::vector<char>(kSmall)});
  member.gather();
  std::thread saver([&] {
    if (member.rank == 0) meanwhile();
    touch("salvaged");
  });
  wait(member.stream, spare);
  member.finish();
  saver.join();
}

size_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  CHECK(cudaMemGetInfo(&free, &total));
  return free;
}

// Takes all that the driver calls free, as a server does for its cache.
void fill_gpu() {
  constexpr size_t kLeft = 8 * kMebibyte;
  allocate<char>(free_memory() - kLeft);
}

template <class Launch>
void meet_error(Launch launch) {
  int* values = new_counter();
  increment<<<1, 1>>>(values);
  launch(values);  // [fault]
  for (int i = 0; i < 3; ++i) increment<<<1, 1>>>(values);
  SHOW(cudaDeviceSynchronize());
}

void report(const char* name, int result, const char* otherwise) {
  const char* scope = errno == EINVAL ? "EINVAL" : errno == EIO ? "EIO" : "other";
  if (result == 0) std::printf("%s: %s\n", name, otherwise);
  if (result != 0) std::printf("%s: %d %s %s\n", name, result, scope, ncclguardSalvageError());
}

// The bytes around the destination must stay as they are.
void save_with(int (*salvage)(void*, const void*, size_t)) {
  for (const Buffer& buffer : g_buffers) {
    std::vector<char> copy(buffer.expected.size() + 2, '!');
    const int result = salvage(copy.data() + 1, buffer.address, buffer.expected.size());
    const bool same = std::equal(copy.begin() + 1, copy.end() - 1, buffer.expected.begin());
    report(buffer.name.c_str(), result, same && copy.front() == '!' && copy.back() == '!' ? "same" : "different");
  }
}

void save() { save_with(ncclguardSalvage); }

void save_on_threads() {
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) threads.emplace_back(save);
  for (std::thread& thread : threads) thread.join();
}

void state() {
  const char* json = ncclguardSalvageState();
  std::printf("state: %s\n", json != nullptr ? json : "null");
}

template <void (*wait)(cudaStream_t, int*)>
void save_while_stuck() {
  stuck(wait, [] { save(), state(); });
}

void synchronize(cudaStream_t stream, int*) { CHECK(cudaStreamSynchronize(stream)); }
void free_spare(cudaStream_t, int* spare) { CHECK(cudaFree(spare)); }
void load_kernel(cudaStream_t stream, int* spare) { load_from<<<1, 1, 0, stream>>>(spare, 0); }

void copy_back(cudaStream_t stream, int* spare) {
  int value = 0;
  CHECK(cudaMemcpyAsync(&value, spare, sizeof value, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));
}

void fill_queue(cudaStream_t stream, int* spare) {
  for (int i = 0; i < 3000; ++i) increment<<<1, 1, 0, stream>>>(spare);
}

constexpr int kSeemsStuck = 4500;  // milliseconds

void written_behind_late_peer() {
  const auto write = add_written_late();
  const Gatherer member;
  if (member.rank != 0) usleep(kSeemsStuck * kMillisecond);
  member.gather();
  write(member.stream, 0);
  save();
}

void written_before_collective() {
  const auto write = add_written_late();
  const Gatherer member;
  write(member.stream, kSeemsStuck);
  member.gather();
  std::thread(save).join();
}

void written_in_graph() {
  const auto write = add_written_late();
  const Gatherer member;
  cudaGraph_t graph = capture(member.stream, cudaStreamCaptureModeGlobal, [&] {
    member.gather();
    write(member.stream, kSeemsStuck);
  });
  cudaGraphExec_t executable = instantiate(graph);
  CHECK(cudaGraphLaunch(executable, member.stream));
  std::thread(save).join();
  CHECK(cudaGraphExecDestroy(executable));
}

void fork_and(void (*step)()) {
  const pid_t child = fork();
  if (child == 0) {
    step();
    _exit(0);
  }
  waitpid(child, nullptr, 0);
}

// It holds copies of the job's files, and so of its socket to the helper.
void leave_child() {
  if (fork() != 0) return;
  for (;;) pause();
}

// As PyTorch's legacy watchdog does.
void watchdog() {
  std::thread([] {
    try {
      throw std::runtime_error("[PG ID 0] Process group watchdog thread terminated with exception: CUDA error: none");
    } catch (const std::exception& error) {
      std::rethrow_exception(std::make_exception_ptr(c10::DistBackendError(error.what())));
    }
  }).join();
}

template <class Step>
void for_six_seconds(Step step) {
  for (int turn = 0; turn < 60; ++turn) {
    step();
    usleep(100 * kMillisecond);
  }
  std::puts("kept at it");
}

void keep_saving() {
  char byte = 0;
  for_six_seconds([&] { ncclguardSalvage(&byte, g_buffers[0].address, 1); });
}

void write_some(size_t bytes) {
  static const int file = open("/dev/null", O_WRONLY);
  const std::vector<char> block(bytes);
  if (write(file, block.data(), bytes) < 0) fail("write", std::strerror(errno));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {{"enable", [] { report("enable", ncclguardEnableSalvage(), "done"); }},
       {"plain", plain},
       {"mapped", [] { spanning(CU_MEM_HANDLE_TYPE_NONE); }},
       {"shareable", [] { spanning(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR); }},
       {"fabric", [] { spanning(8); }},
       {"second_gpu", [] { CHECK(cudaSetDevice(1)); }},
       {"hide_gpus", [] { setenv("CUDA_VISIBLE_DEVICES", "", 1); }},
       {"refuse_contexts", [] { setenv("CUDASIM_INJECT", "call=cuDevicePrimaryCtxRetain,code=2", 1); }},
       {"pooled", pooled},
       {"managed", managed},
       {"too_long", too_long},
       {"freed", freed},
       {"reused", reused},
       {"written_late", [] { add_written_late()(new_stream(), 500); }},
       {"written_after_many_waits", written_after_many_waits},
       {"written_behind_late_peer", written_behind_late_peer},
       {"written_before_collective", written_before_collective},
       {"written_in_graph", written_in_graph},
       {"busy", busy},
       {"release", release},
       {"stuck_synchronizing", save_while_stuck<synchronize>},
       {"stuck_freeing", save_while_stuck<free_spare>},
       {"stuck_loading", save_while_stuck<load_kernel>},
       {"stuck_copying", save_while_stuck<copy_back>},
       {"stuck_launching", save_while_stuck<fill_queue>},
       {"free", [] { std::printf("free: %zu\n", free_memory() / kMebibyte); }},
       {"fill_gpu", fill_gpu},
       {"ask_for_more", [] { allocate<char>(256 * kMebibyte); }},
       {"overrun",
        [] {
          Member member;
          float* values = member.new_buffer(kSmall);
          save();
          refill<<<1, kThreads, 0, member.stream>>>(values, kSmall + 1, 1);
          CHECK(ncclAllReduce(values, values, kSmall, ncclFloat, ncclSum, member.communicator, member.stream));
          member.finish();
        }},
       {"assert", [] { meet_error([](int* values) { check_token<<<1, 1>>>(values); }); }},
       {"wild_read", [] { meet_error([](int* values) { load_from<<<1, 1>>>(values, kWild); }); }},
       {"wild_write", [] { meet_error([](int* values) { store_at<<<1, 1>>>(values, kWild); }); }},
       {"save", save},
       {"insist", [] { save_with(ncclguardSalvageAnyway); }},
       {"save_on_threads", save_on_threads},
       {"save_in_child", [] { fork_and(save); }},
       {"work_in_child", [] { fork_and([] { plain(), fault(), save(); }); }},
       {"leave_child", leave_child},
       {"state", state},
       {"gate", [] { gate("look"); }},
       {"watchdog", watchdog},
       {"keep_saving", keep_saving},
       {"keep_failing",
        [] {
          for (char byte = 0;; usleep(kMillisecond)) ncclguardSalvage(&byte, &byte, 1);
        }},
       {"keep_writing", [] { for_six_seconds([] { write_some(kMebibyte / 4); }); }},
       {"write_forever",
        [] {
          for (;; usleep(10 * kMillisecond)) write_some(kMebibyte);
        }},
       {"extend", [] { ncclguardExtendGrace(600), for_six_seconds([] {}); }},
       {"linger", [] {
          for (;;) pause();
        }}});
}
