#include "health/facts.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "health/facts_source.h"
#include "journal/journal.h"
#include "ncclguard/vendor/python.h"
#include "options/options.h"
#include "runtime/housekeeping.h"
#include "safe/system.h"
#include "safe/worker.h"

namespace ncclguard::health {
namespace {

constexpr uint64_t kPatience = 2 * safe::kSecond;
// Polls begin fast, to meet the job's first context and communicator, and slow down from there.
constexpr uint64_t kFirstPause = 20 * safe::kMillisecond;
constexpr uint64_t kLongestPause = safe::kSecond;
constexpr uint64_t kPauseGrowth = 8;  // by one part in this many

// Runs one source on a thread of its own.
class Gatherer {
 public:
  constexpr Gatherer(const char* name, std::unique_ptr<FactSource> (*make)(), uint64_t (*run_round)())
      : name_(name), make_(make), worker_(run_round) {}

  void start() { worker_.start(name_); }

  // False if the poll was not done in time.
  bool poll_within(uint64_t timeout) { return !worker_.running() || worker_.run_round(timeout); }

  void ask_to_refresh() {
    refresh_ = true;
    worker_.request();
  }

  // After one more poll it stays out of libraries whose destructors are about to run.
  void ask_to_stop() {
    stop_ = true;
    worker_.request();
  }

  // One that has missed a deadline is not waited for again until it has finished a round.
  void wait_until(uint64_t deadline) {
    if (!late_ && !worker_.finish(safe::time_until(deadline))) late_ = true;
  }

  uint64_t round() {
    if (stopped_) return safe::kForever;
    stopped_ = stop_;
    try {
      if (source_ == nullptr) source_ = make_().release();
      source_->poll();
      if (refresh_.exchange(false)) source_->refresh();
    } catch (const std::exception&) {
      options::warn("out of memory; facts about this host are no longer recorded");
      stopped_ = true;
    }
    late_ = false;
    pause_ = std::min(pause_ + pause_ / kPauseGrowth, kLongestPause);
    return pause_;
  }

 private:
  const char* name_;
  std::unique_ptr<FactSource> (*make_)();
  safe::Worker worker_;
  std::atomic<bool> refresh_{false};
  std::atomic<bool> stop_{false};
  std::atomic<bool> late_{false};
  // The thread's own.
  FactSource* source_ = nullptr;  // never freed: the thread outlives static destructors
  uint64_t pause_ = kFirstPause;
  bool stopped_ = false;
};

uint64_t host_round();
uint64_t gpu_round();
constinit Gatherer g_host("ncclguard-host", host_facts, host_round);
constinit Gatherer g_gpu("ncclguard-nvml", gpu_facts, gpu_round);
uint64_t host_round() { return g_host.round(); }
uint64_t gpu_round() { return g_gpu.round(); }

void wait_for_both() {
  const uint64_t deadline = safe::deadline_in(kPatience);
  g_host.wait_until(deadline);
  g_gpu.wait_until(deadline);
}

// The process may die as soon as it learns of an error, and the line in its log may be all that is left of it.
void refresh(const format::Incident& incident) {
  const bool error = incident.kind == format::IncidentKind::kFault ||
                     incident.kind == format::IncidentKind::kNcclError ||
                     (incident.kind == format::IncidentKind::kException &&
                      vendor::mentions(journal::text(incident.message), vendor::kOutOfGpuMemory));
  if (!error && incident.kind != format::IncidentKind::kStall) return;
  g_host.ask_to_refresh();
  g_gpu.ask_to_refresh();
  if (error) wait_for_both();
}

void stop() {
  // Other processes may hold the memory that an allocation did not get.
  if (safe::load(journal::process().status) != 0 && safe::load(journal::section<format::OutOfMemory>().claimed) != 0)
    g_gpu.ask_to_refresh();
  g_host.ask_to_stop();
  g_gpu.ask_to_stop();
  wait_for_both();
}

}  // namespace

void gather_facts() {
  g_host.start();
  g_gpu.start();
  runtime::before_report(refresh);
  runtime::on_exit(stop);
}

void await_gpu_facts() {
  static std::atomic<bool> gave_up{false};
  if (gave_up || g_gpu.poll_within(kPatience)) return;
  gave_up = true;
  options::warn("NVML is slow to start; a GPU core dump that begins before it has started may hang");
}

}  // namespace ncclguard::health
