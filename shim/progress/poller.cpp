#include "progress/poller.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "journal/journal.h"
#include "loader/driver.h"
#include "options/options.h"
#include "progress/faults.h"
#include "progress/streams.h"
#include "progress/time_spent.h"
#include "safe/racy.h"
#include "safe/system.h"
#include "safe/writer.h"

namespace ncclguard::progress {
namespace {

// Waking the poller costs a launch a system call, so it keeps its pace through short gaps.
constexpr uint64_t kLinger = 100 * safe::kMillisecond;
constexpr uint64_t kTimeSlice = 100 * safe::kMicrosecond;
constexpr uint64_t kSlowFrontier = 10 * safe::kMillisecond;
constexpr uint64_t kStopTimeout = safe::kSecond;

enum Phase : uint32_t { kStopped, kPolling, kAsleep, kStopping };

alignas(64) std::atomic<uint32_t> g_phase{kStopped};  // each launch reads it
std::atomic<void (*)()> g_on_progress{nullptr};
void (*g_after_poll)() = nullptr;
alignas(64) bool g_ran_own_work = false;  // the poller's own: whether this poll has found some finished

bool has_tags(const Stream& stream) { return stream.popped.load() != stream.pushed.load(); }

// One look at one stream's pending tags, which finish in order.
class StreamPoll {
 public:
  StreamPoll(Context& context, Stream& stream)
      : context_(context), stream_(stream), first_(stream.popped), end_(stream.pushed), unfinished_(first_) {}

  // Returns whether any tag was found finished.
  bool run() {
    const format::Nanos began = safe::now();
    const uint64_t known = safe::load(stream_.record->finished);
    while (unfinished_ != end_ && tag(unfinished_).ordinal <= known) ++unfinished_;
    const bool answered = search();
    if (unfinished_ != first_) release(safe::now());
    if (answered) safe::store(stream_.record->polled, began);
    if (unfinished_ != end_ && began > safe::load(stream_.record->moved) + kSlowFrontier) hold_frontier();
    if (!answered) failed();
    return unfinished_ != first_;
  }

 private:
  [[nodiscard]] TagPool::Index index_at(uint32_t place) const { return stream_.pending[place % Stream::kMaxPending]; }
  TagPool::Tag& tag(uint32_t place) { return context_.tags[index_at(place)]; }

  // Moves `unfinished_` to the first tag that is not ready. Each query takes locks that launches need. So the search
  // starts at the end of the queue where the last one ended, and takes steps that double.
  bool search() {
    uint32_t not_ready = end_;
    for (uint32_t step = 0; unfinished_ != not_ready; ++step) {
      const uint32_t span = not_ready - unfinished_;
      const uint32_t skipped = step == 0 ? 0 : std::min((1U << (step - 1)) - 1, (span - 1) / 2);
      const uint32_t place = stream_.keeps_up ? not_ready - 1 - skipped : unfinished_ + skipped;
      context_.querying_since.store(safe::now(), std::memory_order_relaxed);
      result_ = loader::driver().cuEventQuery(tag(place).event);
      if (result_ != CUDA_SUCCESS && result_ != CUDA_ERROR_NOT_READY) return false;
      context_.querying_since.store(0, std::memory_order_relaxed);
      if (result_ == CUDA_SUCCESS) {
        unfinished_ = place + 1;
      } else {
        not_ready = place;
      }
    }
    stream_.keeps_up = unfinished_ - first_ > end_ - unfinished_;
    return true;
  }

  void release(format::Nanos now) {
    const TagPool::Tag& newest = tag(unfinished_ - 1);
    note_finished(newest.launch, now);
    safe::raise_to(stream_.record->finished, newest.ordinal);
    safe::store(stream_.record->moved, now);
    g_ran_own_work |= std::exchange(stream_.own_work_finished, newest.own_work) != newest.own_work;
    context_.tags.give_back(index_at(unfinished_ - 1), index_at(first_));
    stream_.popped.store(unfinished_, std::memory_order_release);
  }

  void hold_frontier() {
    const uint64_t seq = tag(unfinished_).launch;
    const auto* launch = journal::find<format::Launch>(seq);
    if (launch == nullptr || stream_.record->held.seq == seq) return;
    // The ring may wrap meanwhile, which changes the seq. The fence keeps the copy before the second look at it.
    const format::Launch copy = safe::racy([&] { return *launch; });
    std::atomic_thread_fence(std::memory_order_acquire);
    if (safe::load(launch->seq) == seq) journal::commit(stream_.record->held, copy, &format::Launch::seq);
  }

  void failed() {
    if (is_sticky(result_)) {
      poller_met_fault(context_, result_);
    } else if (!context_.abandoned.exchange(true) && result_ != CUDA_ERROR_DEINITIALIZED) {
      safe::Buffer<128> message;
      message << "an event query failed with CUDA error " << static_cast<int>(result_)
              << "; this context is no longer watched";
      options::warn(message.view());
    }
  }

  Context& context_;
  Stream& stream_;
  const uint32_t first_;
  const uint32_t end_;
  uint32_t unfinished_;
  CUresult result_ = CUDA_SUCCESS;
};

bool poll_context(Context& context) {
  const std::lock_guard lock(context.polling);
  if (context.pauses != 0 || context.handle == nullptr) return false;
  const loader::CurrentContext current(context.handle);
  bool moved = false;
  for (Stream* stream : all_streams()) {
    if (context.abandoned) break;
    if (has_tags(*stream) && stream->context == &context) moved |= StreamPoll(context, *stream).run();
  }
  return moved;
}

// A bit for each context with tags to poll.
uint64_t busy_contexts() {
  static_assert(kMaxContexts <= 64);
  uint64_t busy = 0;
  for (const Stream* stream : all_streams()) {
    const Context* context = has_tags(*stream) ? stream->context.load() : nullptr;
    if (context != nullptr && !context->abandoned) busy |= uint64_t{1} << context->index;
  }
  return busy;
}

// Returns whether anything was pending.
bool poll_all() {
  const uint64_t busy = busy_contexts();
  bool moved = false;
  for (Context* context : all_contexts()) {
    if ((busy >> context->index & 1) != 0) moved |= poll_context(*context);
  }
  if (moved) report_progress();
  sample_time(moved ? busy_contexts() != 0 : busy != 0, std::exchange(g_ran_own_work, false));
  g_after_poll();
  return busy != 0;
}

void sleep_until_tagged() {
  uint32_t expected = kPolling;
  if (!g_phase.compare_exchange_strong(expected, kAsleep)) return;
  while (g_phase == kAsleep && busy_contexts() == 0) safe::wait_on(g_phase, kAsleep, safe::kForever);
  expected = kAsleep;
  g_phase.compare_exchange_strong(expected, kPolling);
}

// From Linux 6.12 a thread that asks for a short time slice preempts busy ones when it wakes. Its share of the CPU
// stays the same, so this needs no privilege; older kernels ignore it.
void ask_for_prompt_wakeups() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != SCHED_OTHER) return;
  attributes.runtime = kTimeSlice;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void run(void*) {
  ask_for_prompt_wakeups();
  format::Nanos last_busy = 0;
  bool relaxed = false;
  for (bool last = false; !last;) {
    last = g_phase == kStopping;
    if (!relaxed && busy_contexts() != 0) {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      relaxed = loader::driver().cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    }
    const format::Nanos began = safe::now();
    if (relaxed && poll_all()) last_busy = safe::now();
    if (safe::now() - last_busy > kLinger) {
      sleep_until_tagged();
      last_busy = safe::now();
    } else if (const uint64_t left = safe::time_until(began + kPollPeriod); left != 0) {
      safe::wait_on(g_phase, kPolling, left);
    }
  }
  g_phase = kStopped;
  safe::wake_all(g_phase);
}

}  // namespace

void start_poller(void (*on_progress)(), void (*after_poll)()) {
  g_after_poll = after_poll;
  g_on_progress = on_progress;
  g_phase = kPolling;
  if (safe::start_thread("ncclguard-poll", run, nullptr)) return;
  g_phase = kStopped;
  options::warn("could not start the polling thread; a fault will be placed in a wider window");
}

void report_progress() {
  if (auto* callback = g_on_progress.load()) callback();
}

[[gnu::hot]] void wake_poller() {
  if (g_phase.load() != kAsleep) [[likely]]
    return;
  uint32_t expected = kAsleep;
  if (g_phase.compare_exchange_strong(expected, kPolling)) safe::wake_all(g_phase);
}

void stop_poller() {
  uint32_t phase = g_phase;
  do {
    if (phase == kStopped) return;
  } while (!g_phase.compare_exchange_weak(phase, kStopping));
  safe::wake_all(g_phase);
  const format::Nanos deadline = safe::now() + kStopTimeout;
  while (g_phase == kStopping && safe::now() < deadline) safe::wait_on(g_phase, kStopping, kStopTimeout);
}

PausedContext::PausedContext(Context* context) : context_(context) {
  if (context_ == nullptr) return;
  const std::lock_guard wait_for_poll(context_->polling);
  ++context_->pauses;
}

PausedContext::~PausedContext() {
  if (context_ != nullptr) --context_->pauses;
}

}  // namespace ncclguard::progress
