#include "crash/last_chance.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "crash/actions.h"
#include "crash/signals.h"
#include "journal/journal.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "publish/c_api.h"
#include "publish/publisher.h"
#include "runtime/arming.h"
#include "runtime/child.h"
#include "runtime/process_tree.h"
#include "runtime/recoverable.h"
#include "safe/large_stack.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

constexpr uint64_t kCrashArmingTime = journal::kFolderChoices * journal::kProbePatience + 10 * safe::kSecond;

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
journal::FolderTest probe_in_child(journal::FolderChoice place) {
  alignas(16) static char stacks[journal::kFolderChoices][32 << 10];
  const auto step = [](void* which) {
    runtime::set_child_timeout(journal::kProbePatience);
    journal::probe(*static_cast<journal::FolderChoice*>(which));
    return 0;
  };
  const int status = runtime::run_in_child(step, &place, stacks[static_cast<size_t>(place)]);
  const bool killed = status > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  return killed ? journal::FolderTest{} : journal::probe(place);
}

void start_without_threads() {
  set_up_last_chance();
  lend_signal_stack();
}

}  // namespace

void set_up_last_chance() {
  publish::prepare_publisher(program_catches);
  intercept_signals();
}

bool arm_for_crash() {
  if (!runtime::may_arm_for_crash()) return runtime::armed_here();
  const runtime::Deadline deadline(kCrashArmingTime);
  return runtime::arm_with({.open_storage = [] { journal::open_storage(probe_in_child, false); },
                            .start = start_without_threads,
                            .finish = publish::record_annotations});
}

// A launcher such as torchrun catches SIGTERM, and fails only to pass on what its workers have recorded.
void arm_if_workers_were_dismissed(int status) {
  if (!runtime::has_dismissed_workers() || runtime::arming_decided()) return;
  const safe::KeepErrno keep_errno;
  if (status == 0 || has_default_action(SIGTERM)) safe::on_large_stack([] { arm_for_crash(); });
}

void disarm_after_fork() {
  runtime::note_fork();
  publish::forget_callback();
  if (journal::g_header == nullptr) return;
  stop_intercepting();
  journal::detach();
}

}  // namespace ncclguard::crash
