#include "publish/handler.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "journal/journal.h"
#include "options/environment.h"
#include "options/options.h"
#include "runtime/child.h"
#include "safe/files.h"
#include "safe/glibc.h"
#include "safe/system.h"
#include "safe/writer.h"

namespace ncclguard::publish {
namespace {

constexpr std::string_view kEventVariable = "NCCLGUARD_EVENT=";
constexpr int kDescriptorsToTry = 65536;

struct RunningHandler {
  std::atomic<pid_t> pid{0};
  std::atomic<uint64_t> start_ticks{0};  // tells it from a later process with the same pid
  uint64_t deadline = 0;
};

struct Spawn {
  pid_t pid = 0;
  int error = 0;
};

RunningHandler g_running[incident::kEventNames.size()];
std::atomic<incident::Events> g_waiting{0};
char** g_environment = nullptr;  // its first entry is left for the event
char g_program[settings::kLongestText * 2];
alignas(16) char g_stack[128 << 10];

void copy_environment() {
  size_t count = 0;
  size_t bytes = 1;
  for (; environ != nullptr && environ[count] != nullptr; ++count) bytes += strlen(environ[count]) + 1;
  const size_t table = (count + 2) * sizeof(char*);
  void* memory = mmap(nullptr, table + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return;

  g_environment = static_cast<char**>(memory);
  char** entry = g_environment + 1;
  std::span<char> room(static_cast<char*>(memory) + table, bytes);
  for (size_t index = 0; index < count && environ[index] != nullptr && !room.empty(); ++index) {
    const std::string_view assignment = environ[index];
    safe::Writer copy(room);
    options::write_without_shim(copy, assignment);
    if (copy.size() == 0 || assignment.starts_with(kEventVariable)) continue;
    *entry++ = room.data();
    room = room.subspan(copy.size() + 1);
  }
}

// The handler must not keep the job's sockets and GPUs open, read its input, or write into its output.
void tidy_descriptors() {
  const long nothing = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
  syscall(SYS_dup3, nothing, STDIN_FILENO, 0);
  syscall(SYS_dup3, STDERR_FILENO, STDOUT_FILENO, 0);
  if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) == 0) return;
  for (int fd = STDERR_FILENO + 1; fd < kDescriptorsToTry; ++fd) syscall(SYS_close, fd);
}

// Runs in a go-between that shares the job's memory and ends at once, which leaves the handler an orphan.
int spawn_from_child(void* result) {
  tidy_descriptors();
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  char* const arguments[] = {g_program, const_cast<char*>(journal::folder()), nullptr};
  Spawn& spawn = *static_cast<Spawn*>(result);
  spawn.error = posix_spawnp(&spawn.pid, g_program, nullptr, &attributes, arguments, g_environment);
  return 0;
}

Spawn spawn_handler(const char* event) {
  safe::Buffer<64> variable;
  g_environment[0] = const_cast<char*>((variable << kEventVariable << event).c_str());
  Spawn spawn;
  if (runtime::run_in_child(spawn_from_child, &spawn, g_stack) < 0) spawn.error = errno;
  return spawn;
}

safe::ProcessStat stat_of(pid_t pid) {
  safe::Buffer<16> number;
  return safe::process_stat((number << pid).c_str());
}

void start(RunningHandler& running, const char* event) {
  const Spawn spawn = spawn_handler(event);
  if (spawn.error == 0) {
    running.start_ticks = stat_of(spawn.pid).start_ticks;
    running.deadline = safe::deadline_in(options::get().handler_timeout_ns);
    running.pid = spawn.pid;
    return;
  }
  static bool said = false;
  if (std::exchange(said, true)) return;
  safe::Buffer<sizeof g_program + 128> message;  // a cut could keep part of a secret from being masked
  options::warn((message << "cannot start the handler " << g_program << ": " << safe::Error{spawn.error}).view());
}

void check_handler(RunningHandler& running, bool out_of_time) {
  const pid_t pid = running.pid;
  if (pid == 0) return;
  const safe::ProcessStat stat = stat_of(pid);
  const bool alive = stat.running && stat.start_ticks == running.start_ticks;
  if ((alive && !out_of_time) || running.pid.exchange(0) == 0 || !alive) return;
  syscall(SYS_kill, -pid, SIGKILL);
  options::warn("the handler ran past NCCLGUARD_HANDLER_TIMEOUT, and was killed");
}

}  // namespace

void prepare_handler() {
  const std::string_view program = options::get().handler;
  if (program.empty()) return;
  safe::Writer path(g_program);
  const bool relative = !program.starts_with('/') && program.find('/') != std::string_view::npos;
  if (relative) path << journal::text(journal::process().directory) << '/';
  path << program;
  copy_environment();
}

void update_handlers(incident::Events fresh) {
  if (g_environment == nullptr) return;
  g_waiting |= fresh;
  for (size_t event = 0; event < incident::kEventNames.size(); ++event) {
    RunningHandler& running = g_running[event];
    check_handler(running, safe::time_until(running.deadline) == 0);
    if (running.pid != 0 || (g_waiting & (1U << event)) == 0) continue;
    start(running, incident::kEventNames[event]);
    g_waiting &= ~(1U << event);
  }
}

bool handlers_busy() {
  return g_waiting != 0 || std::any_of(std::begin(g_running), std::end(g_running),
                                       [](const RunningHandler& one) { return one.pid != 0; });
}

void kill_handlers() {
  g_waiting = 0;
  for (RunningHandler& running : g_running) check_handler(running, true);
}

}  // namespace ncclguard::publish
