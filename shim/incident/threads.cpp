// Arming in a healthy process: the one part of this folder that is outside the crash path.
#include <pthread.h>
#include <sys/mman.h>

#include <csignal>

#include "incident/arming.h"
#include "incident/housekeeping.h"
#include "incident/incident.h"
#include "incident/mirror.h"
#include "incident/pruner.h"
#include "incident/publisher.h"
#include "journal/storage.h"
#include "options/options.h"

namespace ncclguard::incident {
namespace {

constexpr uint64_t kProbePatience = 5 * safe::kSecond;
constexpr size_t kSignalStackBytes = 256 << 10;

journal::Probe g_probe;
std::atomic<uint32_t> g_probed{0};

pthread_key_t g_signal_stack;
bool g_has_key = false;
thread_local bool t_seen = false;

void probe(void*) {
  g_probe = journal::probe_chosen_root();
  g_probed = 1;
  safe::wake_all(g_probed);
}

// A file system that has stopped answering takes only the probing thread with it.
void open_storage() {
  if (!safe::start_thread("ncclguard-probe", probe, nullptr)) probe(nullptr);
  const uint64_t deadline = safe::deadline_in(kProbePatience);
  while (g_probed == 0 && safe::time_until(deadline) != 0) safe::wait_on(g_probed, 0, safe::time_until(deadline));
  journal::open_storage(g_probed != 0 ? g_probe : journal::Probe{}, true);
}

void free_signal_stack(void* memory) {
  stack_t current{};
  const stack_t none{.ss_flags = SS_DISABLE};
  if (sigaltstack(nullptr, &current) != 0 || (current.ss_sp == memory && sigaltstack(&none, nullptr) != 0)) return;
  munmap(memory, kSignalStackBytes);
}

void give_signal_stack() {
  const safe::KeepErrno keep_errno;
  stack_t current{};
  if (!g_has_key || sigaltstack(nullptr, &current) != 0 || (current.ss_flags & SS_DISABLE) == 0) return;
  void* memory =
      mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return;
  const stack_t stack{.ss_sp = memory, .ss_size = kSignalStackBytes};
  if (sigaltstack(&stack, nullptr) != 0 || pthread_setspecific(g_signal_stack, memory) != 0) free_signal_stack(memory);
}

void start_threads() {
  g_has_key = pthread_key_create(&g_signal_stack, free_signal_stack) == 0;
  if (!housekeeper().start("ncclguard-house")) options::warn("cannot start a thread; stalls will not be noticed");
  start_publisher();
  start_mirror();
  start_pruner();
}

}  // namespace

void start_process() {
  static std::atomic<bool> started{false};
  if (started.exchange(true)) return;
  note_start();
  pthread_atfork(nullptr, nullptr, note_fork);
}

bool arm() {
  if (t_seen) return armed();
  if (!arming_decided()) {
    start_process();
    if (!arm_with(open_storage, start_threads)) return false;
  }
  t_seen = true;
  if (armed()) give_signal_stack();
  return armed();
}

}  // namespace ncclguard::incident
