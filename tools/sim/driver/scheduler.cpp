// Runs the streams' operations on a pool of threads, and freezes a context at its first fault.
#include <algorithm>
#include <condition_variable>
#include <cstdarg>
#include <cstdio>
#include <utility>

#include "common/settings.h"
#include "driver/memory.h"
#include "driver/state.h"

namespace sim {
namespace {

// A real GPU's window is 1 to 10 ms. This one is longer so that a loaded test machine does not starve the poller.
constexpr long kDefaultWindowMs = 250;
constexpr long kDefaultBlockMs = 20;
constexpr uint64_t kFaultingInstruction = 0x40;
constexpr size_t kQueueLimit = 2048;  // a launch blocks while its stream holds this many operations

struct Job {
  StreamPtr stream;
  Operation* operation;
  uint64_t predecessors;
  uint64_t kernels_before;  // of the job's own
};

struct Pool {
  std::deque<Job> ready;
  size_t threads = 0;
  size_t idle = 0;
  std::condition_variable_any job_ready;
  std::condition_variable_any progress;
  const bool single_connection = setting("CUDA_DEVICE_MAX_CONNECTIONS", 0) == 1;
};

Pool& pool() {
  static auto* instance = new Pool;
  return *instance;
}

void serve(void*);

bool can_start_next(const Stream& stream) {
  if (stream.started == stream.queue.size()) return false;
  const Operation& next = stream.queue[stream.started];
  if (stream.started > 0 && !(next.programmatic && stream.queue[stream.started - 1].released_dependent)) return false;
  return std::all_of(next.after.begin(), next.after.end(), std::mem_fn(&StreamPosition::reached));
}

// Returns whether anything changed.
bool advance(const StreamPtr& stream) {
  if (stream->started > 0 && stream->queue.front().finished) {
    stream->queue.pop_front();
    --stream->started;
    ++stream->finished;
    return true;
  }
  if (!can_start_next(*stream)) return false;
  Operation& operation = stream->queue[stream->started];
  if (operation.work) {
    pool().ready.push_back({stream, &operation, stream->finished + stream->started, stream->context->kernels_started});
    if (operation.kernel && !is_built_in(*operation.kernel)) ++stream->context->kernels_started;
    ++stream->context->running;
  }
  operation.finished = !operation.work;
  ++stream->started;
  return true;
}

void dispatch(Context& context) {
  for (bool changed = !context.frozen; changed;) {
    changed = false;
    for (const StreamPtr& stream : context.busy) changed |= advance(stream);
  }
  std::erase_if(context.busy, [](const StreamPtr& stream) { return stream->queue.empty(); });
  for (; pool().idle < pool().ready.size(); ++pool().idle, ++pool().threads)
    start_thread("cuda-simulator", serve, nullptr);
}

// The real driver writes its messages piece by piece, each through vfprintf.
__attribute__((noinline, format(printf, 1, 2))) void print_piece(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
}

class Run final : public Execution {
 public:
  explicit Run(const Job& job) : job_(job), context_(*job.stream->context) {}

  Range mapping(uintptr_t address) override {
    std::lock_guard lock(driver_lock());
    return memory::pages_around(address);
  }

  uint64_t mapping_version() override { return memory::version(); }

  bool access(const void* start, size_t bytes, bool write) override {
    auto address = reinterpret_cast<uintptr_t>(start);
    for (const uintptr_t end = address + bytes; address < end;) {
      const uintptr_t next = mapping(address).end;
      if (next == 0) {
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, {address, true, write});
        return false;
      }
      address = next;
    }
    return true;
  }

  bool frozen() override { return context_.frozen; }

  void fault(int code, BadAccess access) override {
    std::lock_guard lock(driver_lock());
    if (context_.frozen.exchange(true)) return;
    using std::chrono::milliseconds;
    context_.error = static_cast<CUresult>(code);
    const auto& kernel = job_.operation->kernel;
    context_.fault_record = {code, access, kernel ? code_address(*kernel, context_) + kFaultingInstruction : 0};
    context_.blocks_from = Clock::now() + milliseconds(setting("CUDASIM_WINDOW_MS", kDefaultWindowMs));
    context_.sticky_from = context_.blocks_from + milliseconds(setting("CUDASIM_BLOCK_MS", kDefaultBlockMs));
    pool().progress.notify_all();
  }

  uint64_t counted_time() override {
    static const uint64_t each = setting("CUDASIM_KERNEL_NS", 0);
    return each * (job_.kernels_before + 1);
  }

  void print(const FailedAssertion& failed) override {
    print_piece("%s", failed.file);
    print_piece(":%u", failed.line);
    print_piece(": %s", failed.function);
    print_piece(": block: [%d", failed.block.x);
    print_piece(",%d", failed.block.y);
    print_piece(",%d", failed.block.z);
    print_piece("], thread: [%d", failed.thread.x);
    print_piece(",%d", failed.thread.y);
    print_piece(",%d", failed.thread.z);
    print_piece("] Assertion `%s", failed.condition);
    print_piece("%s", "` failed.\n");
  }

  void release_dependent() override {
    std::lock_guard lock(driver_lock());
    job_.operation->released_dependent = true;
    dispatch(context_);
    pool().job_ready.notify_all();
  }

  void await_predecessor() override {
    std::unique_lock lock(driver_lock());
    pool().progress.wait(lock, [&] { return context_.frozen || job_.stream->finished >= job_.predecessors; });
  }

 private:
  const Job& job_;
  Context& context_;
};

void serve(void*) {
  std::unique_lock lock(driver_lock());
  for (;;) {
    pool().job_ready.wait(lock, [] { return !pool().ready.empty(); });
    const Job job = std::move(pool().ready.front());
    pool().ready.pop_front();
    --pool().idle;
    if (!pool().ready.empty()) pool().job_ready.notify_one();
    Context& context = *job.stream->context;
    lock.unlock();
    Run run(job);
    if (!context.frozen) job.operation->work(run);
    lock.lock();
    ++pool().idle;
    --context.running;
    job.operation->finished = true;
    dispatch(context);
    pool().progress.notify_all();
  }
}

// All streams share one queue, so work that waits there behind its predecessor holds up all later work.
void share_one_connection(const StreamPtr& stream, Operation& operation) {
  std::vector<StreamPosition>& gates = stream->context->gates;
  std::erase_if(gates, std::mem_fn(&StreamPosition::reached));
  for (const StreamPosition& gate : gates) {
    if (gate.stream != stream) operation.after.push_back(gate);
  }
  if (!operation.work || operation.programmatic || stream->queue.empty()) return;
  std::erase_if(gates, [&](const StreamPosition& gate) { return gate.stream == stream; });
  gates.push_back(end_of(stream));
}

}  // namespace

void check_health(Context& context) {
  if (context.error == CUDA_SUCCESS || Clock::now() < context.blocks_from) return;
  const CUresult error = context.error;
  pool().progress.wait_until(driver_lock(), context.sticky_from, [] { return false; });
  if (const auto record = std::exchange(context.fault_record, std::nullopt)) fetch_fault_record(context, *record);
  throw error;
}

void wait_until(Context& context, const std::function<bool()>& condition) {
  for (check_health(context); !condition(); check_health(context)) {
    require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    if (context.error != CUDA_SUCCESS) {
      pool().progress.wait_until(driver_lock(), context.blocks_from);
    } else {
      pool().progress.wait(driver_lock());
    }
  }
}

void wait_until_idle(Context& context) {
  std::vector<StreamPosition> ends;
  ends.reserve(context.busy.size());
  for (const StreamPtr& stream : context.busy) ends.push_back(end_of(stream));
  wait_until(context, [&] { return std::all_of(ends.begin(), ends.end(), std::mem_fn(&StreamPosition::reached)); });
}

bool any_operation_running() { return pool().idle < pool().threads; }

void wait_for_room(const StreamPtr& stream) {
  if (stream->queue.size() < kQueueLimit) return;
  wait_until(*stream->context, [&] { return stream->queue.size() < kQueueLimit; });
}

void enqueue(const StreamPtr& stream, Operation operation) {
  Context& context = *stream->context;
  if (pool().single_connection) share_one_connection(stream, operation);
  std::erase_if(operation.after, std::mem_fn(&StreamPosition::reached));
  if (!operation.work && operation.after.empty()) return;
  if (stream->queue.empty()) context.busy.push_back(stream);
  stream->queue.push_back(std::move(operation));
  dispatch(context);
  if (!pool().ready.empty()) pool().job_ready.notify_one();
}

void discard_work(Context& context) {
  context.frozen = true;
  pool().progress.notify_all();
  pool().progress.wait(driver_lock(), [&] { return context.running == 0; });
  for (const StreamPtr& stream : context.busy) stream->queue.clear();
  context.busy.clear();
  context.gates.clear();
  context.error = CUDA_SUCCESS;
  context.fault_record.reset();
  context.frozen = false;
}

}  // namespace sim
