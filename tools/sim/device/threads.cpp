#include "device/threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>

__thread uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim::device {
namespace {

constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackBytes = (128 << 10) + 576;  // the excess spreads the stacks' tops over the CPU's cache
constexpr size_t kSharedBytes = 228 << 10;

using JumpBuffer = void* [5];
enum class Waiting { kNo, kForWarp, kForBlock };

// A stack that runs one thread after another, until one of them has to wait.
struct Fiber {
  JumpBuffer resume;
  bool created;
  Waiting waiting;
  unsigned thread;
  uint3 index;
  ThreadClock clock;
};

struct Machine {
  char stacks[kMaxThreads][kStackBytes];
  alignas(16) char shared[kSharedBytes];
  Fiber fibers[kMaxThreads];
  uint64_t exchanged[kMaxThreads];
  JumpBuffer scheduler;
  Fiber* running;
  const KernelCall* call;
  void (*body)(const KernelCall&);
  uint64_t start;
  unsigned threads;
  unsigned next_thread;
  unsigned failures;
  FailedAssertion failed[kMaxThreads];
};
__thread Machine* machine;

// The compiler's own jumps are used because they make no system call, and sanitizers leave them alone.
[[noreturn]] __attribute__((noinline)) void jump(JumpBuffer target) { __builtin_longjmp(target, 1); }

__attribute__((noinline)) void switch_to(JumpBuffer from, JumpBuffer target) {
  if (__builtin_setjmp(from) == 0) jump(target);
}

void fiber_main() {
  for (Fiber& fiber = *machine->running;; switch_to(fiber.resume, machine->scheduler)) {
    while (machine->next_thread < machine->threads) {
      const unsigned thread = fiber.thread = machine->next_thread++;
      threadIdx =
          fiber.index = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
      fiber.clock = {machine->start, machine->start};
      machine->body(*machine->call);
    }
  }
}

[[noreturn]] __attribute__((noinline)) void create(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {machine->stacks[&fiber - machine->fibers], 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  fiber.created = true;
  setcontext(&context);
  std::abort();
}

__attribute__((noinline)) void enter(Fiber& fiber) {
  machine->running = &fiber;
  fiber.waiting = Waiting::kNo;
  threadIdx = fiber.index;
  if (__builtin_setjmp(machine->scheduler) != 0) return;
  if (fiber.created) jump(fiber.resume);
  create(fiber);
}

[[noreturn]] void end_thread() {
  machine->running->created = false;
  jump(machine->scheduler);
}

void wait(Waiting reason) {
  machine->running->waiting = reason;
  switch_to(machine->running->resume, machine->scheduler);
  stop_if_frozen();
}

// Returns whether there was any.
bool release(Waiting reason, size_t used) {
  bool any = false;
  for (size_t index = 0; index < used; ++index) {
    if (machine->fibers[index].waiting != reason) continue;
    enter(machine->fibers[index]);
    any = true;
  }
  return any;
}

void run_block() {
  size_t used = 0;
  machine->next_thread = machine->failures = 0;
  while (machine->next_thread < machine->threads && !execution->frozen()) enter(machine->fibers[used++]);
  machine->next_thread = machine->threads;
  do {
    while (release(Waiting::kForWarp, used)) continue;
  } while (release(Waiting::kForBlock, used));
  for (unsigned index = 0; index < machine->failures; ++index) execution->print(machine->failed[index]);
  if (machine->failures) execution->fault(cudaErrorAssert);
}

Range range_of(const void* start, size_t bytes) {
  return {reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start) + bytes};
}

}  // namespace

__thread Execution* execution;

void run_grid(const KernelCall& call, Execution& run, void (*thread_body)(const KernelCall&)) {
  if (!machine) {
    void* memory =
        mmap(nullptr, sizeof(Machine), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return run.fault(cudaErrorLaunchFailure);
    madvise(memory, sizeof(Machine), MADV_NOHUGEPAGE);
    machine = static_cast<Machine*>(memory);
  }
  execution = &run;
  set_checking(true);
  machine->call = &call;
  machine->body = thread_body;
  machine->start = real_time();
  machine->threads = call.block.x * call.block.y * call.block.z;
  blockDim = call.block;
  gridDim = call.grid;
  const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  for (uint64_t block = 0; block < blocks && !run.frozen(); ++block) {
    blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y),
                unsigned(block / gridDim.x / gridDim.y)};
    run_block();
  }
  set_checking(false);
  execution = nullptr;
}

const void* argument_at(const KernelCall& call, size_t index) {
  return call.arguments.data() + call.image->parameters[index].offset;
}

unsigned thread_number() { return machine->running->thread; }
ThreadClock& thread_clock() { return machine->running->clock; }
void* dynamic_shared() { return machine->shared; }
void block_barrier() { wait(Waiting::kForBlock); }

uint64_t warp_exchange(uint64_t value, int source_lane) {
  const unsigned source = thread_number() / warpSize * warpSize + source_lane;
  machine->exchanged[thread_number()] = value;
  wait(Waiting::kForWarp);
  if (source_lane >= 0 && source_lane < warpSize && source < machine->threads) value = machine->exchanged[source];
  wait(Waiting::kForWarp);
  return value;
}

bool in_thread_storage(uintptr_t address, Range& found) {
  for (Range range :
       {range_of(machine->stacks, sizeof machine->stacks), range_of(machine->shared, machine->call->shared_bytes)}) {
    found = range;
    if (range.holds(address, 1)) return true;
  }
  return false;
}

void fault(cudaError_t error, BadAccess access) {
  execution->fault(error, access);
  end_thread();
}

void fail_assertion(const char* condition, const char* file, unsigned line, const char* function) {
  machine->failed[machine->failures++] = {condition, file, line, function, blockIdx, threadIdx};
  end_thread();
}

void await_predecessor() {
  execution->await_predecessor();
  stop_if_frozen();
}

void release_dependent() {
  if (thread_number() == 0) execution->release_dependent();
}

void stop_if_frozen() {
  if (execution->frozen()) end_thread();
}

}  // namespace sim::device
