#include "journal/prune.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "journal/catalog.h"
#include "journal/naming.h"
#include "journal/reclaim.h"
#include "journal/room.h"
#include "journal/runs.h"

namespace ncclguard::journal {
namespace {

// One process at a time prunes. One that is ending waits a moment for its turn, since only it can count its own run.
bool take_turn(const safe::Fd& root, const Pace& pace) {
  while (flock(root.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (!pace.ending() || pace.hurried()) return false;
    safe::sleep_until(safe::deadline_in(safe::kMillisecond));
  }
  return true;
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

safe::Fd open_job(const safe::Fd& root, const Run& run) {
  return safe::open_at(root.get(), run.members[0].job, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

// The entry may come from the index, and the folder may have changed since.
bool has_ended(const safe::Fd& job, const Entry& entry) {
  const std::optional<Dossier> now = survey(job, entry.job, entry.name);
  return now && now->live == 0;
}

// Returns the bytes gained.
uint64_t shrink(const safe::Fd& root, Run& run, const Pace& pace) {
  constexpr uint64_t kSmallDossier = 768 << 10;
  uint64_t gained = 0;
  for (Entry& entry : run.members) {
    if (entry.dossier.readable == 0 || entry.dossier.bytes <= kSmallDossier || pace.out_of_time()) continue;
    const safe::Fd job = open_job(root, run);
    if (!has_ended(job, entry)) continue;
    shrink_dossier(job, entry.name);
    const uint64_t left =
        std::min(entry.dossier.bytes, survey(job, entry.job, entry.name).value_or(entry.dossier).bytes);
    gained += std::exchange(entry.dossier.bytes, left) - left;
  }
  run.bytes -= gained;
  return gained;
}

void remove(const safe::Fd& root, const Run& run) {
  const safe::Fd job = open_job(root, run);
  for (const Entry& entry : run.members) {
    if (!has_ended(job, entry)) continue;
    Listing files(job, entry.name);
    while (const char* file = files.next()) {
      if (is_dossier_file(file)) unlinkat(files.folder().get(), file, 0);
    }
    unlinkat(job.get(), entry.name, AT_REMOVEDIR);
  }
  remove_if_spent(root, run.members[0].job);
  for (Entry& entry : run.members) Catalog::forget(entry);
}

void remove_excess(const safe::Fd& root, const Catalog& catalog, const Folder& own, const Pace& pace) {
  const safe::Arena<Run> room(catalog.entries().size());
  const EndedRuns ended = find_ended_runs(catalog.entries(), own, room.slots());
  uint64_t bytes = ended.bytes + catalog.root_bytes();
  const uint64_t most = catalog.allowed(bytes);
  const auto must_go_on = [&] { return bytes > most && !pace.out_of_time(); };
  const auto remove_from = [&](std::span<const Run> runs) {
    for (const Run& run : runs) {
      if (!must_go_on()) return;
      bytes -= run.bytes;
      remove(root, run);
    }
  };
  remove_from(ended.removable);
  for (Run& run : ended.fresh_failures) {
    if (must_go_on()) bytes -= shrink(root, run, pace);
  }
  remove_from(ended.fresh_failures);
}

}  // namespace

bool prune(const Folder& own, Limit limit, const Pace& pace) {
  if (own.root().empty()) return false;
  const safe::Fd root = safe::open_at(own.open_root().get(), ".", O_RDONLY | O_DIRECTORY);
  if (!root || !take_turn(root, pace)) return false;
  const std::optional<uint64_t> most_room = limit.free_room;
  const auto measure_room = [&] {
    if (most_room) limit.free_room = std::min(*most_room, free_room(root));
  };
  measure_room();
  Catalog catalog(root, own, pace, limit);
  measure_room();  // trimming has freed some
  // Which runs go first cannot be told from a part of them.
  if (catalog.complete() && catalog.seems_over_limit()) remove_excess(root, catalog, own, pace);
  catalog.save();
  // A child forked meanwhile has the descriptor too, so closing it would not be enough.
  flock(root.get(), LOCK_UN);
  return catalog.is_large();
}

}  // namespace ncclguard::journal
