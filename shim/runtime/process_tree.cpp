#include "runtime/process_tree.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "journal/journal.h"
#include "journal/survey.h"
#include "options/options.h"
#include "runtime/arming.h"
#include "runtime/signal_kinds.h"
#include "safe/arena.h"
#include "safe/files.h"
#include "safe/large_stack.h"
#include "safe/sanitizers.h"
#include "safe/system.h"
#include "safe/writer.h"

namespace ncclguard::runtime {
namespace {

constexpr int kMostAncestors = 12;
constexpr uint32_t kMostDismissed = 64;
constexpr size_t kLongestProcFile = 1 << 20;
constexpr int kDeepestWrapper = 3;                            // shells between a group's leader and a worker
constexpr uint64_t kMaxForwardingDelay = 10 * safe::kSecond;  // after a signal that may only ask for a checkpoint

std::atomic<uint64_t> g_shutdown_deadline{0};
std::atomic<uint64_t> g_unlisted_dismissal{0};
std::atomic<pid_t> g_dismisser{0};  // a forked child has its parent's list, which is not its own
std::atomic<uint32_t> g_dismissed_count{0};
std::atomic<pid_t> g_dismissed[kMostDismissed];

using Path = safe::Buffer<64>;

safe::ProcessStat stat_of(pid_t pid) { return safe::process_stat((Path() << pid).c_str()); }

// A process whose parent has gone is adopted, but still stems from the leader of its session.
format::Text ancestors() {
  safe::Buffer<32 * (kMostAncestors + 1)> list;
  const auto add = [&](pid_t pid) {
    const safe::ProcessStat stat = stat_of(pid);
    list << (list.size() != 0 ? " " : "") << pid << ':' << stat.start_ticks;
    return stat.parent;
  };
  const pid_t leader = safe::process_stat("self").session;
  bool has_leader = leader <= 0 || leader == getpid();
  pid_t pid = getppid();
  for (int count = 0; count < kMostAncestors && pid > 0; ++count, pid = add(pid)) has_leader |= pid == leader;
  if (!has_leader) add(leader);
  return journal::store_text(list.view());
}

// A daemon is forked too, but its parent is whoever adopted it.
bool is_worker() {
  char parents[256];
  char own[sizeof parents];
  const ssize_t length = readlink((Path() << "/proc/" << getppid() << "/exe").c_str(), parents, sizeof parents);
  return length > 0 && readlink("/proc/self/exe", own, sizeof own) == length &&
         std::equal(own, own + length, parents) && options::is_spawned_worker();
}

bool is_descendant(pid_t pid) {
  for (int count = 0; count < kMostAncestors && pid > 0; ++count) {
    pid = stat_of(pid).parent;
    if (pid == getpid()) return true;
  }
  return false;
}

// Calls `visit` with the start of that file of each thread, until it returns true.
template <class Visit>
bool any_thread(pid_t pid, const char* file, Visit visit) {
  journal::Listing threads(safe::open_at(AT_FDCWD, (Path() << "/proc/" << pid).c_str(), O_PATH | O_DIRECTORY), "task");
  while (const char* thread = threads.next()) {
    char text[512];
    if (visit(safe::read_file((Path() << "/proc/" << pid << "/task/" << thread << '/' << file).c_str(), text)))
      return true;
  }
  return false;
}

bool is_watched(pid_t pid) {
  return any_thread(pid, "comm", [](std::string_view name) { return name.starts_with("ncclguard-"); });
}

// Whether the start of that file of the process holds any of the phrases.
bool proc_file_holds(pid_t pid, const char* name, std::initializer_list<std::string_view> phrases) {
  const safe::Arena<char> room(kLongestProcFile);
  const safe::Fd file = safe::open_at(AT_FDCWD, (Path() << "/proc/" << pid << '/' << name).c_str(), O_RDONLY);
  size_t size = 0;
  while (const size_t more = safe::read_at(file, room.slots().subspan(size), size).size()) size += more;
  const std::string_view text(room.slots().data(), size);
  return std::ranges::any_of(phrases, [&](std::string_view it) { return text.find(it) != std::string_view::npos; });
}

// A rank may start its helpers before it uses a GPU.
bool may_be_a_rank(pid_t pid) {
  return is_watched(pid) || proc_file_holds(pid, "maps", {"/libtorch", "/libcuda", "/libnccl.so"});
}

// torchrun makes each command the leader of a session. Only wrappers may stand between that leader and the rank.
bool has_only_wrappers_above(std::string_view entry) {
  pid_t pid = getpid();
  for (int count = 0; count < kMostAncestors; ++count) {
    const safe::ProcessStat stat = stat_of(pid);
    const bool leads = stat.session == pid;
    if (leads && !proc_file_holds(stat.parent, "environ", {{entry.data(), entry.size() + 1}})) return true;
    const bool is_orphan = !leads && stat_of(stat.parent).session != stat.session;
    if (stat.parent <= 0 || is_orphan || may_be_a_rank(stat.parent)) break;
    pid = stat.parent;
  }
  return false;
}

uint32_t dismissed_count() { return g_dismisser == getpid() ? std::min(g_dismissed_count.load(), kMostDismissed) : 0; }

void record_dismissed() {
  safe::Buffer<12 * kMostDismissed> list;
  const uint32_t count = dismissed_count();
  for (uint32_t index = 0; index < count; ++index) list << (index != 0 ? " " : "") << g_dismissed[index].load();
  if (count != 0) safe::store(journal::process().dismissed, journal::store_text(list.view()));
  if (count == kMostDismissed) safe::store(journal::process().unlisted_dismissal, g_unlisted_dismissal.load());
}

void dismiss(pid_t pid, int generations) {
  if (generations > 0) {
    any_thread(pid, "children", [&](std::string_view children) {
      for (size_t end = 0; (end = children.find(' ')) != std::string_view::npos; children.remove_prefix(end + 1))
        dismiss(static_cast<pid_t>(safe::leading_number(children).value_or(0)), generations - 1);
      return false;
    });
  }
  const uint32_t known = dismissed_count();
  if (std::count(g_dismissed, g_dismissed + known, pid) != 0 || !is_watched(pid)) return;
  if (known == kMostDismissed) {
    g_unlisted_dismissal = safe::now();
    if (armed_here()) safe::store(journal::process().unlisted_dismissal, g_unlisted_dismissal.load());
    return;
  }
  if (g_dismisser.exchange(getpid()) != getpid()) g_dismissed_count = 0;
  if (const uint32_t index = g_dismissed_count++; index < kMostDismissed) g_dismissed[index] = pid;
  if (armed_here()) record_dismissed();
}

// SIGTERM is blocked within its handler, and in a launcher that waits for signals in order to forward them.
bool is_forwarding_termination() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return sigismember(&blocked, SIGTERM) == 1 || safe::now() < g_shutdown_deadline;
}

}  // namespace

void record_process_tree() {
  format::Process& self = journal::process();
  self.runs = journal::store_text(options::variable(format::kRunVariable));
  self.ancestors = ancestors();
  if (is_worker()) safe::set_bits(self.flags, format::kWorker);
  record_dismissed();
}

// A worker that runs a function sets the variable by itself, and what it forks then seems to have done so too.
bool is_meant_for_this_rank(const options::Entry& entry) {
  if (!options::is_spawned_worker()) return has_only_wrappers_above(entry.text);
  return !entry.inherited && !options::is_nested_worker() && !is_watched(getppid());
}

void note_termination_request(int signal) {
  const bool may_go_on = signal == SIGUSR1 || signal == SIGUSR2;
  if (is_termination_request(signal))
    g_shutdown_deadline =
        std::max(g_shutdown_deadline.load(), safe::now() + (may_go_on ? kMaxForwardingDelay : kMaxShutdownTime));
}

void note_signal_to(pid_t target, int signal) {
  const pid_t pid = target < 0 && target != INT32_MIN ? -target : target;
  if ((signal != SIGTERM && signal != SIGKILL && signal != SIGINT) || pid <= 1 || pid == getpid()) return;
  const safe::KeepErrno keep_errno;
  if (options::started_disabled() || is_forwarding_termination()) return;
  safe::on_large_stack([&] {
    const safe::HiddenFromSanitizers hidden;
    if (is_descendant(pid)) dismiss(pid, target < 0 ? kDeepestWrapper : 0);
  });
}

bool has_dismissed_workers() { return g_dismissed_count != 0 && dismissed_count() != 0; }

}  // namespace ncclguard::runtime
