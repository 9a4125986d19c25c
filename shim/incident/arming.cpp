#include "incident/arming.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "incident/actions.h"
#include "incident/child.h"
#include "incident/handler.h"
#include "incident/identity.h"
#include "incident/incident.h"
#include "incident/program.h"
#include "incident/survive.h"
#include "journal/journal.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "options/environment.h"
#include "options/options.h"
#include "safe/lock.h"

namespace ncclguard::incident {
namespace {

constexpr uint64_t kCrashArmingTime = journal::kPlaces * journal::kProbePatience + 10 * safe::kSecond;

safe::LockWord g_lock{0};
std::atomic<bool> g_decided{false};
std::atomic<pid_t> g_pid{0};
bool g_parent_was_armed = false;

void say_armed() {
  const format::Process& self = journal::process();
  safe::Buffer<1024> line;
  line << "version " NCCLGUARD_VERSION " armed in pid " << self.pid << ", rank ";
  if (const int32_t rank = safe::load(self.rank); rank >= 0) {
    line << rank;
  } else {
    line << "unknown";
  }
  line << ", folder " << (*journal::folder() != '\0' ? journal::folder() : "none")
       << ", hooks on NCCL, the CUDA driver, abort, fatal signals and exit";
  options::warn(line.view());
}

// The aborting thread writes the dossier itself. If that overflows its stack, it must still die by SIGABRT.
void lend_signal_stack() {
  alignas(16) static char memory[64 << 10];
  const stack_t lent{.ss_sp = memory, .ss_size = sizeof memory};
  stack_t current{};
  if (syscall(SYS_sigaltstack, nullptr, &current) == 0 && (current.ss_flags & SS_DISABLE) != 0) {
    syscall(SYS_sigaltstack, &lent, nullptr);
  }
}

// A crash cannot start a thread, so a child goes first and finds out whether the folder answers.
journal::Probe probe_in_child(journal::Place place) {
  alignas(16) static char stacks[journal::kPlaces][32 << 10];
  const auto step = [](void* which) {
    limit_child(journal::kProbePatience);
    journal::probe(*static_cast<journal::Place*>(which));
    return 0;
  };
  const int status = run_in_child(step, &place, stacks[static_cast<size_t>(place)]);
  const bool killed = status > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  return killed ? journal::Probe{} : journal::probe(place);
}

void arm_once(void (*open)(), void (*start)()) {
  if (options::disabled()) return;
  options::load();
  if (!journal::map_memory()) {
    options::warn("no memory for a journal; this process is not watched");
    return;
  }
  record_identity();
  journal::choose_roots();
  open();
  options::find_mistakes(journal::warn_once_per_node);
  prepare_handler();
  intercept_signals();
  start();
  g_armed = true;
  record_annotations();
  if (options::get().log == options::Log::kInfo) say_armed();
}

}  // namespace

void note_start() {
  options::remember_start();
  g_pid = getpid();
}

// A fork in the middle of arming leaves that half done, so that counts as decided too.
void note_fork() {
  g_pid = getpid();
  safe::forget_thread_id();
  forget_callback();
  if (g_lock.exchange(0) != 0) g_decided = true;
  g_armed = false;
  if (journal::g_header == nullptr) return;
  stop_intercepting();
  journal::detach();
}

void note_armed_parent() { g_parent_was_armed = true; }

bool armed_here() { return armed() && g_pid == getpid(); }

bool arming_decided() { return g_decided; }

bool arm_with(void (*open)(), void (*start)()) {
  if (g_pid != getpid()) return false;
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_lock, safe::kForever);
  if (lock && !g_decided) {
    arm_once(open, start);
    g_decided = true;
  }
  return armed();
}

bool arm_for_crash() {
  if (g_pid == 0) note_start();
  if (g_decided || g_parent_was_armed || g_pid != getpid()) return armed_here();
  const Deadline deadline(kCrashArmingTime);
  return arm_with([] { journal::open_storage(probe_in_child, false); }, lend_signal_stack);
}

}  // namespace ncclguard::incident
