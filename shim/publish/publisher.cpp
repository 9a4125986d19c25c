#include "publish/publisher.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "incident/event.h"
#include "incident/raising.h"
#include "incident/table.h"
#include "journal/life_lock.h"
#include "journal/room.h"
#include "journal/snapshot.h"
#include "journal/storage.h"
#include "options/options.h"
#include "publish/announce.h"
#include "publish/c_api.h"
#include "publish/error_file.h"
#include "publish/files.h"
#include "publish/handler.h"
#include "publish/mirror.h"
#include "publish/state_record.h"
#include "runtime/housekeeping.h"
#include "runtime/identity.h"
#include "runtime/pruner.h"

namespace ncclguard::publish {
namespace {

using format::Ending;

constexpr uint64_t kHeartbeat = 100 * safe::kMillisecond;
constexpr uint64_t kHandlerPoll = 10 * safe::kMillisecond;
constexpr uint64_t kCallbackTimeout = 2 * safe::kSecond;
constexpr uint64_t kCopyPeriod = 5 * safe::kSecond;
constexpr uint64_t kDiskTimeout = 10 * safe::kSecond;
constexpr uint64_t kNetworkTimeout = 5 * safe::kSecond;

std::atomic<incident::Events> g_events{0};
std::atomic<bool> g_files_wanted{false};
std::atomic<bool> g_files_written{false};
std::atomic<bool> g_closing{false};
std::atomic<bool (*)(int)> g_program_catches{nullptr};

// The publisher's own.
constinit DossierFiles g_files;
uint64_t g_saved_digest = 0;  // 0 until files were first wanted
uint64_t g_next_check = 0;
uint64_t g_next_copy = 0;
bool g_was_in_place = false;

void save_files() {
  g_saved_digest = evidence_digest();
  const journal::Folder& local = journal::local_folder();
  if (local.created()) {
    const bool with_journal = !journal::journal_in_place();
    const safe::Fd folder = local.open();
    g_files_written = folder && g_files.save_state(folder) && g_files.save_evidence(folder, with_journal);
    if (!g_files_written) warn_unwritable(local);
  }
  mirror_evidence();
}

journal::Extent extent_to_keep() { return exited_cleanly() ? journal::Extent::kTail : journal::Extent::kWhole; }

// Other threads may go on writing to the mapping, which no longer has a name.
void close_journal() {
  if (!journal::local_folder().created()) return;
  journal::replace_by_copy(extent_to_keep());
  g_was_in_place = false;
  g_next_copy = safe::deadline_in(kCopyPeriod);
  // The disk may have been too full for them until now.
  if (g_saved_digest != 0 && !g_files_written) save_files();
}

// For a journal that has no file: it was removed, no disk had room, or the process has outlived its own death.
void refresh_copy() {
  const journal::Folder& local = journal::local_folder();
  if (!local.created() || safe::time_until(g_next_copy) != 0) return;
  g_next_copy = safe::deadline_in(kCopyPeriod);
  if (journal::journal_in_place()) return;
  const safe::Fd folder = local.open();
  journal::hold_life_lock(folder);
  if (journal::can_spare(folder, journal::copy_bytes(journal::Extent::kTail)))
    journal::replace_by_copy(extent_to_keep());
}

// A signal that nobody catches would give a dying process another status.
void notify(incident::Events events) {
  const int signal = options::get().notify_signal;
  if (signal == 0) return;
  const bool ending = safe::load(journal::process().ending) != Ending::kNone || (events & incident::kAbortEvent) != 0;
  if (!ending || g_program_catches.load()(signal)) syscall(SYS_kill, getpid(), signal);
}

void check_journal_file() {
  if (!std::exchange(g_was_in_place, journal::journal_in_place()) || g_was_in_place) return;
  safe::Buffer<1024> message;
  message << "the journal under " << journal::local_folder().root()
          << " was removed or damaged; from now on a copy is written every few seconds";
  journal::warn_about_storage(message.view());
}

void look_for_late_evidence() {
  if (g_saved_digest == 0 || incident::raise_in_progress()) return;
  announce_late_evidence();
  if (g_saved_digest != evidence_digest()) save_files();
}

uint64_t publish_pending() {
  safe::store(journal::process().alive, safe::now());
  const incident::Events events = g_events.exchange(0);
  if (g_files_wanted.exchange(false) || events != 0) {
    runtime::housekeeper().finish(kCallbackTimeout);
    save_files();
  }
  update_handlers(events);
  request_callback(events);
  if (events != 0) notify(events);

  look_for_late_evidence();
  if (g_closing.exchange(false)) close_journal();
  if (safe::time_until(g_next_check) == 0) {
    g_next_check = safe::deadline_in(safe::kSecond);
    runtime::refresh_process_record();
    runtime::forget_survived_signal();
    check_journal_file();
    refresh_copy();
    update_error_file();
  }
  return kHeartbeat;
}

constinit safe::Worker g_publisher(publish_pending);

}  // namespace

void prepare_publisher(bool (*is_caught)(int signal)) {
  g_program_catches = is_caught;
  prepare_handler();
  incident::set_reporter([](const format::Incident& incident) {
    announce(incident);
    submit(incident, true);
  });
}

void start_publisher() {
  g_was_in_place = journal::journal_in_place();
  g_next_copy = safe::deadline_in(safe::kSecond);
  g_publisher.start("ncclguard-post");
}

void submit(const format::Incident& incident, bool notify_job) {
  if (notify_job) g_events |= incident::event_of(incident.kind);
  g_files_wanted = true;
  g_publisher.request();
}

void finish_publishing() {
  const format::Process& self = journal::process();
  const bool failed = safe::load(self.ending) != Ending::kExited || safe::load(self.status) != 0;
  incident::wait_for_raises(kCallbackTimeout);
  // An incident's files say how the process ended, too.
  if (incident::newest_incident_seq() != 0) g_files_wanted = true;
  g_closing = true;
  const bool answers = g_publisher.run_round(kDiskTimeout);

  const uint64_t deadline = safe::deadline_in(options::get().handler_timeout_ns);
  if (failed) mirror_evidence();
  const bool mirror_written = flush_mirror(kNetworkTimeout);
  while (answers && handlers_busy() && safe::time_until(deadline) != 0) {
    safe::sleep_until(safe::deadline_in(kHandlerPoll));
    g_publisher.run_round(safe::time_until(deadline));
  }
  kill_handlers();
  wait_for_callback(safe::time_until(deadline));
  runtime::finish_pruning(mirror_written, exited_cleanly());
}

void close_journal_within(uint64_t timeout) {
  g_closing = true;
  g_publisher.run_round(timeout);
}

bool write_dossier() {
  g_files_wanted = true;
  const bool local = g_publisher.run_round(kDiskTimeout) && g_files_written;
  return flush_mirror(kNetworkTimeout) || local;
}

}  // namespace ncclguard::publish
