#include "callsite/other_threads.h"

#include <dirent.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>

#include "callsite/forks.h"
#include "callsite/native_stack.h"
#include "callsite/python_stack.h"
#include "callsite/unwinder.h"
#include "safe/files.h"

namespace ncclguard::callsite {
namespace {

// Python knows its threads by their pthread_t, which points at a structure that holds the kernel's id. This finds
// where, in the calling thread's own.
std::optional<size_t> find_tid_offset() {
  constexpr size_t kSearchedBytes = 1024;
  for (size_t offset = 0; offset < kSearchedBytes; offset += sizeof(uint64_t)) {
    uint32_t word = 0;
    if (python::read<python::ForeignMemory>(word, pthread_self() + offset) && word == safe::thread_id()) return offset;
  }
  return std::nullopt;
}

std::map<uint32_t, python::Thread> python_threads(const python::Runtime* runtime) {
  static const std::optional<size_t> tid_offset = find_tid_offset();
  std::map<uint32_t, python::Thread> by_tid;
  if (runtime == nullptr || !tid_offset) return by_tid;
  for (const python::Thread& thread : python::threads(*runtime)) {
    uint32_t tid = 0;
    if (python::read<python::ForeignMemory>(tid, thread.pthread + *tid_offset)) by_tid.emplace(tid, thread);
  }
  return by_tid;
}

std::vector<uint32_t> all_threads() {
  std::vector<uint32_t> tids;
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  while (const dirent* entry = tasks ? readdir(tasks.get()) : nullptr) {
    if (const auto tid = safe::leading_number(entry->d_name)) tids.push_back(static_cast<uint32_t>(*tid));
  }
  return tids;
}

std::string read_task_file(uint32_t tid, const char* name) {
  std::array<char, 256> buffer{};
  return std::string(safe::read_file(("/proc/self/task/" + std::to_string(tid) + "/" + name).c_str(), buffer));
}

std::string state_name(char state) {
  switch (state) {
    case 'R':
      return "running";
    case 'S':
      return "sleeping";
    case 'D':
      return "blocked uninterruptibly";
    case 'T':
    case 't':
      return "stopped";
    default:
      return "ending";
  }
}

std::string system_call_name(long number) {
#define NCCLGUARD_CALL(name) \
  case SYS_##name:           \
    return #name;
  // clang-format off
  switch (number) {
    NCCLGUARD_CALL(futex) NCCLGUARD_CALL(nanosleep) NCCLGUARD_CALL(clock_nanosleep) NCCLGUARD_CALL(rt_sigtimedwait)
    NCCLGUARD_CALL(read) NCCLGUARD_CALL(readv) NCCLGUARD_CALL(pread64) NCCLGUARD_CALL(write) NCCLGUARD_CALL(pwrite64)
    NCCLGUARD_CALL(openat) NCCLGUARD_CALL(close) NCCLGUARD_CALL(newfstatat) NCCLGUARD_CALL(fsync) NCCLGUARD_CALL(flock)
    NCCLGUARD_CALL(fcntl) NCCLGUARD_CALL(ioctl) NCCLGUARD_CALL(wait4) NCCLGUARD_CALL(waitid) NCCLGUARD_CALL(connect)
    NCCLGUARD_CALL(accept) NCCLGUARD_CALL(accept4) NCCLGUARD_CALL(recvfrom) NCCLGUARD_CALL(recvmsg)
    NCCLGUARD_CALL(sendto) NCCLGUARD_CALL(sendmsg) NCCLGUARD_CALL(ppoll) NCCLGUARD_CALL(pselect6)
    NCCLGUARD_CALL(epoll_pwait)
#ifdef SYS_poll
    NCCLGUARD_CALL(poll) NCCLGUARD_CALL(select) NCCLGUARD_CALL(epoll_wait) NCCLGUARD_CALL(pause)
#endif
    default: return "system call " + std::to_string(number);
  }
  // clang-format on
#undef NCCLGUARD_CALL
}

struct SystemCall {
  long number = 0;
  uintptr_t stack_pointer = 0;
  uintptr_t instruction = 0;
};

// The number, six arguments, and the two registers. A thread that is in no system call has some other line.
std::optional<SystemCall> parse_system_call(const std::string& line) {
  SystemCall call;
  const int fields = std::sscanf(line.c_str(), "%ld %*s %*s %*s %*s %*s %*s %" SCNxPTR " %" SCNxPTR, &call.number,
                                 &call.stack_pointer, &call.instruction);
  return fields == 3 ? std::optional(call) : std::nullopt;
}

// Nothing for a thread that has ended.
std::optional<ThreadView> view_thread(uint32_t tid, format::Site python_site) {
  const std::string stat = read_task_file(tid, "stat");  // "TID (NAME) STATE ..."
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(") ");
  if (close == std::string::npos || open > close) return std::nullopt;
  ThreadView view{tid, stat.substr(open + 1, close - open - 1), state_name(stat[close + 2]), python_site};

  const std::string line = read_task_file(tid, "syscall");
  const std::optional<SystemCall> call = parse_system_call(line);
  if (!call) return view;
  view.wait += " in " + system_call_name(call->number);
  if (view.site == 0 || tid == static_cast<uint32_t>(getpid())) {
    const format::Site native = native::blocked_site(call->stack_pointer, call->instruction);
    if (read_task_file(tid, "syscall") == line) (view.site == 0 ? view.site : view.beneath) = native;
  }
  return view;
}

}  // namespace

void prepare_thread_views() {
  python::find_runtime();
  native::unwinder_ready();
  watch_forks();
}

python::Thread python_main_thread() {
  return python_threads(python::g_runtime.load(std::memory_order_acquire))[static_cast<uint32_t>(getpid())];
}

format::Site main_thread_site() {
  const python::Thread main = python_main_thread();
  return main.state != 0 ? python::site_of(*python::g_runtime, main) : 0;
}

std::vector<ThreadView> view_threads(Threads which, size_t limit) {
  const python::Runtime* runtime = python::g_runtime.load(std::memory_order_acquire);
  const std::map<uint32_t, python::Thread> in_python = python_threads(runtime);
  const auto main = static_cast<uint32_t>(getpid());
  std::vector<uint32_t> tids{main};
  for (const auto& [tid, thread] : in_python) {
    if (tid != main) tids.push_back(tid);
  }
  for (const uint32_t tid : which == Threads::kAll ? all_threads() : std::vector<uint32_t>()) {
    if (tid != main && !in_python.contains(tid)) tids.push_back(tid);
  }

  std::vector<ThreadView> views;
  for (const uint32_t tid : tids) {
    if (views.size() == limit) break;
    if (tid == safe::thread_id()) continue;
    const auto thread = in_python.find(tid);
    const format::Site site = thread == in_python.end() ? 0 : python::site_of(*runtime, thread->second);
    if (std::optional<ThreadView> view = view_thread(tid, site)) views.push_back(std::move(*view));
  }
  return views;
}

}  // namespace ncclguard::callsite
