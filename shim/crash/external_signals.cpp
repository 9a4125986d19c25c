#include "crash/external_signals.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "journal/journal.h"
#include "runtime/arming.h"
#include "runtime/signal_kinds.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

constexpr uint32_t kFewestRepeats = 5;  // a call that was made less often is not taken for part of the loop
constexpr uint64_t kMostTries = 256;

// Timers and faults are the process's own, and so is what it sends itself. A terminal or a limit sends no pid.
bool is_from_outside(const siginfo_t& info) {
  if (info.si_code == SI_KERNEL) return runtime::is_termination_request(info.si_signo);
  return (info.si_code == SI_USER || info.si_code == SI_QUEUE || info.si_code == SI_TKILL) && info.si_pid != getpid();
}

auto call_of(const format::Collective& it) {
  return std::tuple(it.site & format::kSiteFrameMask, it.communicator, it.operation, it.count);
}
auto call_of(const format::Launch& it) { return std::tuple(it.site & format::kSiteFrameMask, it.name); }

// A step that is only being finished repeats its layers' calls, but not its last one. So this takes the newest call
// that belongs to the loop, and counts how often that was made after `signal_time`.
template <class Record>
uint32_t rounds_after(format::Nanos signal_time) {
  const std::span<Record> ring = journal::used_slots<Record>();
  const uint64_t newest = safe::load(journal::section<Record>().claimed);
  for (uint64_t back = 0; back < std::min<uint64_t>(ring.size(), kMostTries); ++back) {
    const Record& last = ring[(newest - 1 - back) % ring.size()];
    if (last.time < signal_time) break;
    uint32_t repeats = 0;
    uint32_t rounds = 0;
    for (const Record& each : ring) {
      if (call_of(each) != call_of(last)) continue;
      ++repeats;
      if (each.time >= signal_time) ++rounds;
    }
    if (repeats >= kFewestRepeats) return rounds;
  }
  return 0;
}

}  // namespace

void note_sender(const siginfo_t* info) {
  if (info == nullptr || !runtime::armed_here() || !is_from_outside(*info)) return;
  safe::store(journal::process().signal_sender, static_cast<uint32_t>(info->si_pid));
}

// A process that is already exiting did not end over it.
void record_external_signal(int signal, const siginfo_t* info) {
  if (!runtime::armed_here() || safe::load(journal::process().ending) != format::Ending::kNone) return;
  format::Process& self = journal::process();
  note_sender(info);
  if (signal == SIGTERM) {
    safe::store(self.asked_to_end, safe::now());
  } else if (info != nullptr && is_from_outside(*info)) {
    safe::store(self.signal, signal);
    safe::store(self.signaled, safe::now());
  }
}

void record_rounds_after_signal() {
  const format::Nanos signal_time = safe::load(journal::process().signaled);
  if (signal_time == 0) return;
  const uint32_t rounds = safe::racy([&] {
    const uint32_t by_collectives = rounds_after<format::Collective>(signal_time);
    return by_collectives != 0 ? by_collectives : rounds_after<format::Launch>(signal_time);
  });
  safe::store(journal::process().rounds_after_signal, rounds);
}

}  // namespace ncclguard::crash
