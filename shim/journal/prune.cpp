#include "journal/prune.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "journal/naming.h"
#include "journal/survey.h"
#include "ncclguard/fnv1a.h"
#include "safe/arena.h"
#include "safe/files.h"

namespace ncclguard::journal {
namespace {

// Where there are more, those not seen are left for a later process.
constexpr size_t kMostDossiers = 1 << 18;

struct Entry {
  Dossier dossier;
  uint64_t job;
  char job_name[96];
  char name[128];
};

struct Run {
  std::span<Entry> members;
  uint64_t bytes;
  int64_t ended;
  bool live;
  bool clean;
};

bool is_own(const Folder& own, std::string_view job, std::string_view name) {
  return job == own.job() && name == safe::base_name(own.path());
}

std::span<Entry> gather(Listing& jobs, const Folder& own, std::span<Entry> room) {
  size_t count = 0;
  while (const char* job = jobs.next()) {
    Listing processes(jobs.folder(), job);
    while (const char* name = processes.next()) {
      if (count == room.size()) return room;
      Entry& entry = room[count];
      const std::optional<Dossier> dossier = survey(processes.folder(), name);
      if (!dossier || (safe::Writer(entry.job_name) << job).full() || (safe::Writer(entry.name) << name).full())
        continue;
      entry.dossier = *dossier;
      // A process that is ending holds no lock, and has just told the user where its dossier is.
      if (is_own(own, job, name)) entry.dossier.live = true;
      entry.job = fnv1a(job) ^ dossier->workload;
      ++count;
    }
  }
  return room.first(count);
}

// The first run of `entries`, which are in order of job and start.
Run first_run(std::span<Entry> entries) {
  Run run{{}, 0, entries[0].dossier.started, false, true};
  size_t count = 0;
  for (const Entry& entry : entries) {
    if (entry.job != entries[0].job || entry.dossier.started > run.ended) break;
    ++count;
    run.bytes += entry.dossier.bytes;
    run.ended = std::max(run.ended, entry.dossier.ended);
    run.live = run.live || entry.dossier.live;
    run.clean = run.clean && entry.dossier.clean;
  }
  run.members = entries.first(count);
  return run;
}

// The job's folder goes too once it holds nothing but marks of warnings.
void remove_if_spent(const safe::Fd& root, const char* job) {
  Listing names(root, job);
  while (const char* name = names.next()) {
    if (!std::string_view(name).starts_with(kWarningMarker)) return;
  }
  Listing marks(root, job);
  while (const char* name = marks.next()) {
    if (std::string_view(name).starts_with(kWarningMarker)) unlinkat(marks.folder().get(), name, 0);
  }
  unlinkat(root.get(), job, AT_REMOVEDIR);
}

void remove(const safe::Fd& root, const Run& run) {
  const char* job_name = run.members[0].job_name;
  const safe::Fd job = safe::open_at(root.get(), job_name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  for (const Entry& entry : run.members) {
    Listing files(job, entry.name);
    while (const char* file = files.next()) {
      if (is_dossier_file(file)) unlinkat(files.folder().get(), file, 0);
    }
    unlinkat(job.get(), entry.name, AT_REMOVEDIR);
  }
  remove_if_spent(root, job_name);
}

}  // namespace

void prune(const Folder& own, uint64_t keep_bytes) {
  if (!own.created()) return;
  Listing jobs(own.open_root(), ".");
  // One of a node's ranks is enough.
  if (!jobs.folder() || (flock(jobs.folder().get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)) return;
  const safe::Arena<Entry> entry_room(kMostDossiers);
  std::span<Entry> entries = gather(jobs, own, entry_room.slots());
  std::sort(entries.begin(), entries.end(), [](const Entry& one, const Entry& other) {
    return std::tie(one.job, one.dossier.started) < std::tie(other.job, other.dossier.started);
  });

  const safe::Arena<Run> run_room(entries.size());
  const std::span<Run> runs = run_room.slots();
  size_t removable = 0;
  uint64_t bytes = 0;
  std::optional<uint64_t> last_failed_job;
  while (!entries.empty() && !runs.empty()) {
    const Run run = first_run(entries);
    entries = entries.subspan(run.members.size());
    if (run.live) continue;
    bytes += run.bytes;
    const bool first_failure = !run.clean && std::exchange(last_failed_job, run.members[0].job) != run.members[0].job;
    if (!first_failure) runs[removable++] = run;
  }

  const std::span<Run> candidates = runs.first(removable);
  std::sort(candidates.begin(), candidates.end(), [](const Run& one, const Run& other) {
    return std::tuple(!one.clean, one.ended) < std::tuple(!other.clean, other.ended);
  });
  for (const Run& run : candidates) {
    if (bytes <= keep_bytes) break;
    remove(jobs.folder(), run);
    bytes -= run.bytes;
  }
  // A child forked meanwhile has the descriptor too, so closing it would not be enough.
  flock(jobs.folder().get(), LOCK_UN);
}

}  // namespace ncclguard::journal
