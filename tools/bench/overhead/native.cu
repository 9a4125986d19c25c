// The worker for what is too brief to time through a framework. It speaks the protocol of serving.py.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <map>
#include <thread>
#include <vector>

#include "../accuracy/kernels.cuh"
#include "common.cuh"

KERNEL(chain_link)
__global__ void nothing() {}
__global__ void hold_stream(uint64_t nanoseconds) { spin(nanoseconds); }

namespace {

using Values = std::map<std::string, double>;

constexpr size_t kMiB = size_t{1} << 20;
constexpr int kThreads = 8;
constexpr int kLaunches = 400;
constexpr int kQueries = 4000;
constexpr int kCollectives = 32;
constexpr uint64_t kHoldNs = 3'000'000;
constexpr uint64_t kLinkNs = 12'500;
// The buffers lie inside larger allocations, as a framework's do, so that there are bands to borrow on both sides.
constexpr size_t kMargin = 4096;

double now_us() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void launch_nothing(cudaStream_t stream, int count) {
  for (int i = 0; i < count; ++i) nothing<<<1, 1, 0, stream>>>();
  CHECK(cudaGetLastError());
}

class Bench {
 public:
  explicit Bench(size_t largest) : communicator_(join()) {
    for (cudaStream_t& stream : streams_) stream = new_stream();
    for (char** buffer : {&input_, &output_}) {
      *buffer = allocate<char>(largest + 2 * kMargin);
      CHECK(cudaMemset(*buffer, 0, largest + 2 * kMargin));
    }
    CHECK(cudaEventCreate(&start_));
    CHECK(cudaEventCreate(&end_));
    CHECK(cudaDeviceSynchronize());
  }

  // The calls queue up behind a kernel, so the GPU's time holds no wait for the host, and the host's none for the GPU.
  Values collective(size_t bytes) {
    all_reduce(bytes);
    hold_stream<<<1, 1, 0, stream()>>>(kHoldNs);
    CHECK(cudaEventRecord(start_, stream()));
    const double began = now_us();
    for (int i = 0; i < kCollectives; ++i) all_reduce(bytes);
    Values values{{"host_us", (now_us() - began) / kCollectives}};
    CHECK(cudaEventRecord(end_, stream()));
    const bool queued_in_time = cudaEventQuery(start_) == cudaErrorNotReady;
    CHECK(cudaEventSynchronize(end_));
    float milliseconds = 0;
    CHECK(cudaEventElapsedTime(&milliseconds, start_, end_));
    if (queued_in_time) values["gpu_us"] = milliseconds * 1e3 / kCollectives;
    return values;
  }

  Values chain() {
    cudaLaunchAttribute dependent{};
    dependent.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    dependent.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{
        .gridDim = 1, .blockDim = 1, .stream = stream(), .attrs = &dependent, .numAttrs = 1};
    const double began = now_us();
    for (int i = 0; i < kLaunches; ++i) CHECK(cudaLaunchKernelEx(&config, chain_link, Work{.duration_ns = kLinkNs}));
    CHECK(cudaStreamSynchronize(stream()));
    return {{"us", (now_us() - began) / kLaunches}};
  }

  // From the first thread's start to the last one's return from its last launch, per launch.
  Values launches(int count) {
    pthread_barrier_t together;
    pthread_barrier_init(&together, nullptr, count);
    std::vector<double> began(count);
    std::vector<double> ended(count);
    std::vector<std::thread> threads(count);
    for (int i = 0; i < count; ++i) {
      threads[i] = std::thread([&, i] {
        launch_nothing(streams_[i], 1);
        pthread_barrier_wait(&together);
        began[i] = now_us();
        launch_nothing(streams_[i], kLaunches);
        ended[i] = now_us();
        CHECK(cudaStreamSynchronize(streams_[i]));
      });
    }
    for (std::thread& thread : threads) thread.join();
    pthread_barrier_destroy(&together);
    const double taken = *std::max_element(ended.begin(), ended.end()) - *std::min_element(began.begin(), began.end());
    return {{"us", taken / (count * kLaunches)}};
  }

  Values queries() {
    CHECK(cudaEventRecord(end_, stream()));
    CHECK(cudaEventSynchronize(end_));
    const double began = now_us();
    for (int i = 0; i < kQueries; ++i) CHECK(cudaEventQuery(end_));
    return {{"ns", (now_us() - began) * 1e3 / kQueries}};
  }

  Values answer(const std::string& verb, size_t number) {
    if (verb == "free") return free_memory();
    // The GPU changes over from another process, and the poller wakes, before anything is timed.
    launch_nothing(stream(), 1);
    CHECK(cudaStreamSynchronize(stream()));
    if (verb == "collective") return collective(number);
    if (verb == "chain") return chain();
    if (verb == "threads" && number >= 1 && number <= kThreads) return launches(static_cast<int>(number));
    if (verb == "driver-query") return queries();
    fail(verb.c_str(), "no such command");
  }

 private:
  [[nodiscard]] cudaStream_t stream() const { return streams_[0]; }

  void all_reduce(size_t bytes) {
    CHECK(ncclAllReduce(input_ + kMargin, output_ + kMargin, bytes / sizeof(float), ncclFloat, ncclSum, communicator_,
                        stream()));
  }

  static Values free_memory() {
    size_t free = 0;
    size_t total = 0;
    CHECK(cudaMemGetInfo(&free, &total));
    return {{"mib", static_cast<double>(free) / kMiB}};
  }

  ncclComm_t communicator_;
  std::array<cudaStream_t, kThreads> streams_{};
  char* input_ = nullptr;
  char* output_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

struct Command {
  std::string verb;
  size_t number = 0;

  explicit Command(const std::string& text) : verb(text.substr(0, text.find(':'))) {
    if (verb != text) number = std::stoull(text.substr(verb.size() + 1));
  }
};

Bench* prepare(const std::vector<Command>& commands) {
  size_t largest = 0;
  for (const Command& command : commands) largest = std::max(largest, command.number);
  auto* bench = new Bench(largest);
  for (const Command& command : commands) bench->answer(command.verb, command.number);
  return bench;
}

std::string to_json(const Values& values) {
  std::string text;
  for (const auto& [name, value] : values)
    text += (text.empty() ? "\"" : ", \"") + name + "\": " + std::to_string(value);
  return "{" + text + "}";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) fail("starting", "usage: native REQUESTS REPLIES COMMAND...");
  std::ifstream requests(argv[1]);
  std::ofstream replies(argv[2]);
  Bench* bench = nullptr;
  for (std::string line; std::getline(requests, line);) {
    const Command command(line);
    Values values;
    if (command.verb == "prepare") {
      bench = prepare(std::vector<Command>(argv + 3, argv + argc));
    } else if (bench != nullptr) {
      values = bench->answer(command.verb, command.number);
    }
    replies << to_json(values) << '\n' << std::flush;
  }
}
