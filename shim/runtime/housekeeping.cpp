#include "runtime/housekeeping.h"

namespace ncclguard::runtime {
namespace {

constexpr uint64_t kTick = safe::kSecond;
constexpr uint64_t kExitTimeout = 10 * safe::kSecond;
constexpr uint64_t kTerminationTimeout = safe::kSecond / 5;

template <class... Arguments>
class Callbacks {
 public:
  using Callback = void (*)(Arguments...);

  void add(Callback callback) {
    const size_t slot = count_.fetch_add(1);
    if (slot < kMost) callbacks_[slot] = callback;
  }

  void run(Arguments... arguments) const {
    for (const Callback callback : callbacks_) {
      if (callback != nullptr) callback(arguments...);
    }
  }

 private:
  static constexpr size_t kMost = 16;
  std::atomic<Callback> callbacks_[kMost]{};
  std::atomic<size_t> count_{0};
};

constinit Callbacks<> g_on_exit;
constinit Callbacks<> g_on_termination;
constinit Callbacks<> g_on_tick;
constinit Callbacks<const format::Incident&> g_before_report;
constinit Callbacks<> g_before_death;
std::atomic<bool> g_exiting{false};
std::atomic<bool> g_terminating{false};

// The housekeeping thread's own.
bool g_ran_exit_callbacks = false;
uint64_t g_next_tick = 0;

uint64_t run_due_callbacks() {
  if (g_exiting && !g_ran_exit_callbacks) {
    g_ran_exit_callbacks = true;
    g_on_exit.run();
  }
  if (g_terminating.exchange(false)) g_on_termination.run();
  if (g_next_tick == 0) g_next_tick = safe::deadline_in(kTick);
  if (safe::time_until(g_next_tick) == 0) {
    g_next_tick = safe::deadline_in(kTick);
    g_on_tick.run();
  }
  return safe::time_until(g_next_tick);
}

constinit safe::Worker g_housekeeper(run_due_callbacks);

}  // namespace

safe::Worker& housekeeper() { return g_housekeeper; }

void run_exit_callbacks() {
  g_exiting = true;
  g_housekeeper.request();
  g_housekeeper.finish(kExitTimeout);
}

void run_termination_callbacks() {
  g_terminating = true;
  g_housekeeper.request();
  g_housekeeper.finish(kTerminationTimeout);
}

void run_before_report(const format::Incident& incident) { g_before_report.run(incident); }
void run_before_death() { g_before_death.run(); }

void before_report(void (*callback)(const format::Incident&)) { g_before_report.add(callback); }
void before_death(void (*callback)()) { g_before_death.add(callback); }
void on_exit(void (*callback)()) { g_on_exit.add(callback); }
void on_termination(void (*callback)()) { g_on_termination.add(callback); }
void on_tick(void (*callback)()) { g_on_tick.add(callback); }

}  // namespace ncclguard::runtime
