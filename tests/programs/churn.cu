// Makes and destroys things by the thousand. The cases that repeat print the process's footprint after a fifth of
// their rounds and at the end.
#include <dirent.h>
#include <malloc.h>
#include <sys/wait.h>

#include <atomic>
#include <thread>
#include <vector>

#include "cases.cuh"

namespace {

constexpr size_t kCount = 64;

int entries_in(const char* folder) {
  int count = 0;
  DIR* listing = opendir(folder);
  while (const dirent* entry = readdir(listing)) count += entry->d_name[0] != '.';
  closedir(listing);
  return count;
}

// Memory backed by files is left out: the journal's pages become resident as its rings fill.
long anonymous_kilobytes() {
  long kilobytes = 0;
  char line[256];
  std::FILE* status = std::fopen("/proc/self/status", "r");
  while (std::fgets(line, sizeof line, status) != nullptr) std::sscanf(line, "RssAnon: %ld", &kilobytes);
  std::fclose(status);
  return kilobytes;
}

#if __GLIBC_PREREQ(2, 33)
size_t heap_bytes() { return mallinfo2().uordblks; }
#else
size_t heap_bytes() { return mallinfo().uordblks; }
#endif

void print_footprint() {
  size_t free = 0, total = 0;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemGetInfo(&free, &total));
  std::printf("footprint {\"heap_kb\": %zu, \"resident_kb\": %ld, \"gpu_kb\": %zu, \"files\": %d, \"threads\": %d}\n",
              heap_bytes() >> 10, anonymous_kilobytes(), (total - free) >> 10, entries_in("/proc/self/fd"),
              entries_in("/proc/self/task"));
}

// SHORTEN divides the number of rounds.
template <class Round>
void repeat(int rounds, Round round) {
  rounds /= number_from_environment("SHORTEN", 1);
  for (int done = 1; done <= rounds; ++done) {
    round();
    if (done == rounds / 5 || done == rounds) print_footprint();
  }
}

// A round is ten launches and one collective. ROUNDS sets their number.
void train() {
  constexpr int kLaunches = 10;
  Member me;
  int* counter = new_counter();
  float* input = me.new_buffer(kCount);
  float* output = me.new_buffer(kCount);
  repeat(number_from_environment("ROUNDS", 1), [&] {
    for (int i = 0; i < kLaunches; ++i) increment<<<1, 1, 0, me.stream>>>(counter);
    CHECK(ncclAllReduce(input, output, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
  });
  SHOW(read_counter(counter));
  gate("trained");
  CHECK(ncclCommDestroy(me.communicator));
}

void threads() {
  constexpr int kAtOnce = 8;
  int* counter = new_counter();
  cudaStream_t stream = new_stream();
  repeat(500, [&] {
    std::vector<std::jthread> running;
    running.reserve(kAtOnce);
    for (int i = 0; i < kAtOnce; ++i) {
      running.emplace_back([&, own = i == 0 ? cudaStreamPerThread : stream] {
        increment<<<1, 1, 0, own>>>(counter);
        CHECK(cudaStreamSynchronize(own));
      });
    }
  });
  SHOW(read_counter(counter));
}

void streams() {
  int* counter = new_counter();
  repeat(15'000, [&] {
    cudaStream_t stream = new_stream();
    increment<<<1, 1, 0, stream>>>(counter);
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaStreamDestroy(stream));
  });
}

void buffers() {
  repeat(10'000, [] { CHECK(cudaFree(new_counter())); });
}

void graphs() {
  int* counter = new_counter();
  cudaStream_t stream = new_stream();
  repeat(5000, [&] {
    cudaGraphExec_t executable =
        instantiate(capture(stream, cudaStreamCaptureModeGlobal, [&] { increment<<<1, 1, 0, stream>>>(counter); }));
    replay(executable, stream, 1);
    CHECK(cudaGraphExecDestroy(executable));
  });
}

void use_a_new_communicator() {
  ncclComm_t communicator = join();
  int* values = allocate<int>(2);
  CHECK(ncclAllReduce(values, values + 1, 1, ncclInt, ncclSum, communicator, nullptr));
  CHECK(cudaFree(values));
  CHECK(ncclCommDestroy(communicator));
}

void communicators() { repeat(3000, use_a_new_communicator); }

void resets() {
  repeat(400, [] {
    use_a_new_communicator();
    increment<<<1, 1, 0, new_stream()>>>(new_counter());
    CHECK(cudaDeviceReset());
  });
}

// Children end in every way while another thread of the parent is launching.
void forks() {
  constexpr int kChildren = 60;
  int* counter = new_counter();
  std::jthread launcher([counter](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      increment<<<1, 1>>>(counter);
      CHECK(cudaDeviceSynchronize());
    }
  });
  for (int child = 0; child < kChildren; ++child) {
    if (fork() == 0) {
      if (cudaDeviceSynchronize() != cudaErrorInitializationError) _exit(EXIT_FAILURE);
      if (child % 4 == 0) std::abort();
      if (child % 4 == 1) std::exit(EXIT_SUCCESS);
      if (child % 4 == 2) execlp("true", "true", nullptr);
      _exit(EXIT_SUCCESS);
    }
    int status = 0;
    wait(&status);
    SHOW(status);
  }
}

void replace_with_a_faulting_program() {
  Member me;
  CHECK(ncclCommDestroy(me.communicator));
  execl("/proc/self/exe", "churn", "fault", nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"train", train},
                    {"threads", threads},
                    {"streams", streams},
                    {"buffers", buffers},
                    {"graphs", graphs},
                    {"communicators", communicators},
                    {"resets", resets},
                    {"forks", forks},
                    {"exec", replace_with_a_faulting_program},
                    {"fault", fault}});
}
