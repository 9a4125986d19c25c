#include "journal/reclaim.h"

#include <sys/file.h>
#include <unistd.h>

#include <climits>

#include "journal/folder.h"
#include "journal/mapping.h"
#include "journal/survey.h"
#include "ncclguard/format.h"
#include "ncclguard/trim.h"
#include "safe/arena.h"
#include "safe/system.h"

namespace ncclguard::journal {
namespace {

// A child forked meanwhile has the descriptor too, so closing it would not let go of the lock.
template <class Work>
void with_locked_journal(const safe::Fd& folder, Work work) {
  const safe::Fd journal = safe::open_at(folder.get(), format::kJournalFile, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  if (flock(journal.get(), LOCK_EX | LOCK_NB) != 0) return;
  work(journal);
  flock(journal.get(), LOCK_UN);
}

void rewrite_journal(const safe::Fd& job, const char* name, uint64_t ring_tail) {
  constexpr size_t kBufferBytes = 64 << 10;
  Listing files(job, name);
  with_locked_journal(files.folder(), [&](const safe::Fd& journal) {
    while (const char* file = files.next()) {
      if (is_draft_of(format::kJournalFile, file)) unlinkat(files.folder().get(), file, 0);
    }
    Replacement copy(files.folder(), format::kJournalFile);
    if (trim::write(journal.get(), copy.file().get(), safe::Arena<char>(kBufferBytes).slots(), ring_tail))
      copy.commit();
  });
}

safe::Fd open_folder(const safe::Fd& job, const char* name) {
  return safe::open_at(job.get(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

bool has_large_journal(const safe::Fd& job, const char* name) {
  safe::Buffer<NAME_MAX + 16> path;
  return disk_bytes(job, (path << name << '/' << format::kJournalFile).c_str()) > journal_bytes() / 2;
}

}  // namespace

void reclaim_room(const safe::Fd& root, uint64_t duration) {
  const uint64_t deadline = safe::deadline_in(duration);
  Listing jobs(root, ".");
  while (const char* job = jobs.next()) {
    Listing names(root, job);
    while (const char* name = names.next()) {
      if (safe::time_until(deadline) == 0) return;
      if (!has_large_journal(names.folder(), name)) continue;
      const std::optional<Dossier> dossier = survey(names.folder(), job, name);
      if (!dossier || dossier->live != 0 || dossier->untrimmed == 0) continue;
      with_locked_journal(open_folder(names.folder(), name),
                          [](const safe::Fd& file) { trim::release_room(file.get()); });
    }
    if (safe::time_until(deadline) == 0) return;
  }
}

void trim_journal(const safe::Fd& job, const char* name) { rewrite_journal(job, name, trim::kWholeRings); }

void shrink_dossier(const safe::Fd& job, const char* name) {
  constexpr uint64_t kRingTail = 2048;
  unlinkat(open_folder(job, name).get(), format::kCoreDumpFile, 0);
  rewrite_journal(job, name, kRingTail);
}

}  // namespace ncclguard::journal
