// The C library's ways to end a process or a thread. These run in every program, so until the shim is armed they only
// forward.
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "crash/death.h"
#include "crash/last_chance.h"
#include "crash/rescue.h"
#include "crash/signals.h"
#include "crash/terminate.h"
#include "hooks/process_next.h"
#include "loader/lookup.h"
#include "runtime/arming.h"
#include "runtime/objects.h"
#include "runtime/process_tree.h"
#include "runtime/python.h"
#include "runtime/recoverable.h"
#include "safe/forks.h"
#include "safe/sanitizers.h"
#include "safe/uninstrumented.h"
#include "startup/startup.h"

#define NCCLGUARD_RETURN_ADDRESS reinterpret_cast<uintptr_t>(__builtin_return_address(0))

namespace {

namespace runtime = ncclguard::runtime;
namespace crash = ncclguard::crash;
namespace startup = ncclguard::startup;
using ncclguard::hooks::Next;

using Main = int(int, char**, char**);
using StartMain = int(Main*, int, char**, void (*)(), void (*)(), void (*)(), void*);

constinit Next<void()> g_abort("abort");
constinit Next<int(int)> g_raise("raise");
constinit Next<int(pid_t, int)> g_kill("kill");
constinit Next<int(pid_t, int)> g_kill_group("killpg");
constinit Next<void(int)> g_exit("exit");
constinit Next<void(int)> g_bare_exit("_exit");
constinit Next<void(int)> g_quick_exit("quick_exit");
constinit Next<void(void*)> g_thread_exit("pthread_exit");

Main* g_main = nullptr;
NCCLGUARD_INHERITED void* g_first_summary = nullptr;  // of the sanitizer's runtimes that the program started with

using SystemCall = long(long, long, long, long, long, long, long);
SystemCall* g_syscall = nullptr;

// An allocator may call it before any constructor, and an ifunc resolver even before the shim is relocated.
[[gnu::noinline]] NCCLGUARD_UNINSTRUMENTED long early_syscall(long number, long a, long b, long c, long d, long e,
                                                              long f) {
  static const volatile void* const volatile relocated = &relocated;
#if defined(__x86_64__)
  register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
  long result = number;
  asm volatile("syscall" : "+a"(result) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
#else
  register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c;
  register long x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = f;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  const long result = x0;
#endif
  constexpr long kLargestErrno = 4095;
  if (result >= 0 || result < -kLargestErrno) return result;
  if (relocated == &relocated) errno = static_cast<int>(-result);
  return -1;
}

// Threads that exit together share the exit handlers, and one that finds none left ends the process under the others.
// So any but the first closes the dossier beforehand.
int enter_exit(int status) { return crash::begin_exit(status) ? status : crash::finish_exit(status); }

// A return from main reaches exit() inside the C library, where no hook sees it.
int run_main(int count, char** arguments, char** environment) {
  return enter_exit(g_main(count, arguments, environment));
}

// Registered before any of the program's, so it runs after them. The C library allows exit() from within.
void last_exit_handler(int status, void*) {
  crash::arm_if_workers_were_dismissed(status);
  const int final_status = crash::finish_exit(status);
  if (final_status != status) g_exit.get()(final_status);
}

[[gnu::constructor]] void start() {
  find_ahead(g_abort, g_raise, g_kill, g_kill_group, g_exit, g_bare_exit, g_quick_exit, g_thread_exit);
  __atomic_store_n(&g_syscall, Next<SystemCall>("syscall").get(), __ATOMIC_RELAXED);
  if (ncclguard::safe::has_sanitizer()) g_first_summary = dlsym(RTLD_NEXT, "__sanitizer_report_error_summary");
  startup::start_process();
  on_exit(last_exit_handler, nullptr);
}

[[noreturn]] void exit_without_handlers(Next<void(int)>& next, int status) {
  crash::note_exit_from_crash_handler();
  crash::arm_if_workers_were_dismissed(status);
  next.get()(crash::finish_exit(status));
  __builtin_trap();
}

bool is_in_python(const void* address) {
  return ncclguard::loader::extent_of(address).holds(reinterpret_cast<const void*>(&Py_IsInitialized));
}

}  // namespace

NCCLGUARD_LIBC_HOOK int __libc_start_main(Main* main, int count, char** arguments, void (*init)(), void (*fini)(),
                                          void (*loader_fini)(), void* stack_end) {
  g_main = main;
  return Next<StartMain>("__libc_start_main").get()(run_main, count, arguments, init, fini, loader_fini, stack_end);
}

NCCLGUARD_LIBC_HOOK void abort() noexcept {
  crash::handle_abort(NCCLGUARD_RETURN_ADDRESS);
  g_abort.get()();
  __builtin_trap();
}

NCCLGUARD_LIBC_HOOK int raise(int signal) noexcept {
  const crash::SelfSignal noted(signal, NCCLGUARD_RETURN_ADDRESS);
  return g_raise.get()(signal);
}

NCCLGUARD_LIBC_HOOK int kill(pid_t pid, int signal) noexcept {
  const crash::SelfSignal noted(pid == getpid() ? signal : 0, NCCLGUARD_RETURN_ADDRESS);
  runtime::note_signal_to(pid, signal);
  return g_kill.get()(pid, signal);
}

NCCLGUARD_LIBC_HOOK int killpg(pid_t group, int signal) noexcept {
  if (group > 0) runtime::note_signal_to(-group, signal);
  return g_kill_group.get()(group, signal);
}

NCCLGUARD_LIBC_HOOK void exit(int status) noexcept {
  crash::note_exit_from_crash_handler();
  g_exit.get()(enter_exit(status));
  __builtin_trap();
}

NCCLGUARD_LIBC_HOOK void _exit(int status) { exit_without_handlers(g_bare_exit, status); }
NCCLGUARD_LIBC_HOOK void _Exit(int status) noexcept { exit_without_handlers(g_bare_exit, status); }
NCCLGUARD_LIBC_HOOK void quick_exit(int status) noexcept { exit_without_handlers(g_quick_exit, status); }

// Like the C library's, it passes on six arguments however many there are. It ends in a jump, so that a thread which
// waits on a futex shows no frame of the shim's.
NCCLGUARD_LIBC_HOOK SystemCall system_call asm("syscall");
NCCLGUARD_UNINSTRUMENTED long system_call(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_exit_group && !crash::t_exits_at_once) [[unlikely]] {
    crash::note_exit_from_crash_handler();
    a = crash::finish_exit(static_cast<int>(a));
  }
  SystemCall* next = __atomic_load_n(&g_syscall, __ATOMIC_RELAXED);
  return (next != nullptr ? next : early_syscall)(number, a, b, c, d, e, f);
}

// A sanitizer calls this at the end of each report, and may then exit by a system call of its own. dlsym would wait for
// a thread that is inside dlopen, and would miss a runtime that came with a plugin.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the runtimes' name
NCCLGUARD_LIBC_HOOK void __sanitizer_report_error_summary(const char* summary) {
  const auto runtime = runtime::LoadedObject::holding(NCCLGUARD_RETURN_ADDRESS);
  void* next = g_first_summary;
  if (next == nullptr && runtime) next = runtime->symbol("__sanitizer_report_error_summary");
  if (next != nullptr) reinterpret_cast<void (*)(const char*)>(next)(summary);
  crash::handle_sanitizer_report(summary, NCCLGUARD_RETURN_ADDRESS);
}

// An older Python that is finalising ends each thread that asks for the GIL. PyTorch's destructors then use the
// interpreter without it, and the main thread crashes. Python 3.14 leaves such a thread asleep, and so does this.
NCCLGUARD_LIBC_HOOK void pthread_exit(void* result) {
  if (crash::may_wait_for_exit() && is_in_python(__builtin_return_address(0))) crash::wait_for_exit();
  g_thread_exit.get()(result);
  __builtin_trap();
}
