#include "crash/polling.h"

#include <optional>

#include "incident/lookup.h"
#include "journal/journal.h"
#include "safe/lock.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

constexpr format::Nanos kShortestTimeOut = 3 * safe::kSecond / 2;
constexpr format::Nanos kPromptAbortTime = 2 * safe::kSecond;
constexpr format::Nanos kLongWait = safe::kSecond / 2;
constexpr format::Nanos kLongestDumpTime = 120 * safe::kSecond;

safe::LockWord g_lock{0};  // guards the next two
Polling g_shared;          // the oldest long wait
uint32_t g_shared_by = 0;

bool is_long(const Polling& polling) { return polling.last - polling.first >= kLongWait; }
bool is_recent(const Polling& polling) { return safe::now() <= polling.last + kLongestDumpTime; }

// Work that waited for a peer ends when its communicator is aborted, so a watchdog that does so may see it finish.
bool then_aborted_a_communicator(format::Nanos within = kPromptAbortTime) {
  const auto communicators = journal::used_slots<format::Communicator>();
  return std::any_of(communicators.begin(), communicators.end(), [&](const format::Communicator& communicator) {
    const format::Nanos ended = safe::load(communicator.ended);
    return safe::load(communicator.state) == format::CommunicatorState::kAborted && ended >= t_polling.first &&
           ended <= t_polling.last + within;
  });
}

// When this thread last gave the GPU work before its last query, or 0.
format::Nanos last_launch_time() {
  const auto is_own = [](const auto& each) { return each.tid == safe::thread_id() && each.time <= t_polling.last; };
  return safe::racy([&] {
    const auto* launch = incident::newest_where<format::Launch>(is_own);
    return launch != nullptr ? launch->time : 0;
  });
}

bool is_still_unfinished() {
  const format::Stream* stream = incident::find_by(&format::Stream::id, t_polling.stream);
  return stream != nullptr && incident::finished_through(*stream) < t_polling.ordinal;
}

// The standard library throws its other types over a program's own mistakes, such as a bad index.
bool may_be_timeout_type(std::string_view exception) {
  return exception == "St13runtime_error" || !(exception.starts_with("St") || exception.starts_with("NSt"));
}

bool still_waits() { return t_polling.stream != 0 && (!t_polling.saw_it_finish || then_aborted_a_communicator()); }

std::optional<Polling> longest_wait() {
  if (t_polling.failed) return std::nullopt;
  if (still_waits() && is_long(t_polling) && is_recent(t_polling)) return t_polling;
  const safe::TimedLock lock(g_lock, safe::kSecond);
  return lock && g_shared_by != 0 && is_recent(g_shared) ? std::optional(g_shared) : std::nullopt;
}

}  // namespace

void share_polling() {
  const bool waits = is_long(t_polling) && !t_polling.saw_it_finish;
  if (!waits && safe::load(g_shared_by) != safe::thread_id()) return;
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_lock, safe::kMillisecond);
  if (!lock) return;
  const bool is_older = g_shared_by == 0 || t_polling.first < g_shared.first || !is_recent(g_shared);
  if (g_shared_by != safe::thread_id() && !(waits && is_older)) return;
  g_shared = t_polling;
  safe::store(g_shared_by, waits ? safe::thread_id() : 0);
}

bool gave_up_polling(std::string_view exception) {
  if (t_polling.failed || !still_waits() || !is_recent(t_polling) || !may_be_timeout_type(exception)) return false;
  // A thread that works on between its queries is not waiting. An allocator makes such queries.
  const format::Nanos launched = last_launch_time();
  if (t_polling.last < std::max(t_polling.first, launched) + kShortestTimeOut) return false;
  if (safe::now() <= t_polling.last + kPromptAbortTime || then_aborted_a_communicator()) return true;
  // One that only watches may write logs and dumps for a long time before it aborts.
  return launched == 0 && !safe::is_main_thread() &&
         (is_still_unfinished() || then_aborted_a_communicator(kLongestDumpTime));
}

void note_awaited_work(format::Incident& abort) {
  const std::optional<Polling> polling = longest_wait();
  if (!polling) return;
  abort.stream = polling->stream;
  abort.ordinal = polling->ordinal;
  abort.polled_ms_ago = static_cast<uint32_t>((safe::now() - polling->last) / safe::kMillisecond);
  safe::racy([&] {
    const format::Collective* ended_there =
        incident::newest_where<format::Collective>([&](const format::Collective& one) {
          return one.stream == abort.stream && one.ordinal == abort.ordinal && one.group == one.seq;
        });
    if (ended_there != nullptr) abort.collective = ended_there->seq;
  });
}

}  // namespace ncclguard::crash
