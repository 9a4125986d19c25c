#include "journal/runs.h"

#include <algorithm>
#include <bitset>
#include <tuple>

namespace ncclguard::journal {
namespace {

constexpr auto kMinute = static_cast<int64_t>(60 * safe::kSecond);
constexpr int64_t kDay = kMinute * 60 * 24;

// Lives that overlap in a chain, or that of one long-lived process, must not make one run without end. So a run takes
// only this many processes after its first has ended, and then the rest of their launch.
constexpr int32_t kMostLatecomers = 8;

std::pair<uint64_t, uint64_t> job_of(const Entry& entry) { return {entry.job_hash, entry.dossier.workload}; }

// The ranks that a run has so far.
class Ranks {
 public:
  // One rank may die before the others have reached their GPUs. Once a rank has come twice, launches cannot be told
  // apart this way.
  bool lacks(const Dossier& dossier) const {
    return last_ != nullptr && !repeated_ && dossier.rank >= 0 && !ranks_[slot(dossier)] &&
           dossier.started / kMinute - last_->started / kMinute <= kLongestStartMinutes;
  }

  // Whether to end the run before this process might part ranks that ran together.
  bool surrounds(const Dossier& dossier) const {
    if (last_ == nullptr || last_->rank == dossier.rank) return false;
    return (last_->live != 0 || last_->ended >= dossier.started) &&
           (dossier.rank >= 0 || dossier.started / kMinute - last_->started / kMinute <= 1);
  }

  void add(const Dossier& dossier) {
    if (dossier.rank < 0) return;
    repeated_ = repeated_ || ranks_[slot(dossier)];
    ranks_[slot(dossier)] = true;
    last_ = &dossier;
  }

 private:
  static constexpr int64_t kLongestStartMinutes = 10;
  static constexpr size_t kSlots = 1 << 15;
  static size_t slot(const Dossier& dossier) { return static_cast<size_t>(dossier.rank) % kSlots; }

  std::bitset<kSlots> ranks_;
  const Dossier* last_ = nullptr;
  bool repeated_ = false;
};

// The first run of `entries`, which are in order of job and start.
Run first_run(std::span<Entry> entries, const Folder& own) {
  Run run{.ended = entries[0].dossier.started};
  int64_t first_end = INT64_MAX;
  int64_t first_failure = INT64_MAX;
  int32_t latecomers = 0;
  size_t count = 0;
  Ranks ranks;
  for (const Entry& entry : entries) {
    const Dossier& dossier = entry.dossier;
    if (job_of(entry) != job_of(entries[0])) break;
    const bool too_late = dossier.started > first_end && ++latecomers > kMostLatecomers;
    if (!ranks.lacks(dossier) && (dossier.started > run.ended || (too_late && !ranks.surrounds(dossier)))) break;
    ranks.add(dossier);
    ++count;
    // A live process's last sign of life is always a little old.
    const int64_t ended = dossier.live != 0 ? INT64_MAX : dossier.ended;
    run.bytes += dossier.bytes;
    run.ended = std::max(run.ended, ended);
    run.live = run.live || dossier.live != 0;
    run.own = run.own || own.is(entry.job, entry.name);
    run.readable = run.readable || dossier.readable != 0;
    first_end = std::min(first_end, ended);
    if (dossier.failure == 0 || ended > first_failure) continue;
    first_failure = ended;
    run.failure = dossier.failure;
  }
  run.members = entries.first(count);
  return run;
}

// `runs` are in order of job and start.
void mark_crash_loops(std::span<Run> runs) {
  Run* first = nullptr;
  for (Run& run : runs) {
    if (run.failure == 0) continue;
    if (first != nullptr && job_of(first->members[0]) == job_of(run.members[0])) {
      first->begins_crash_loop = true;
    } else {
      first = &run;
    }
  }
}

void mark_repeats(std::span<Run> runs) {
  std::ranges::sort(runs, {}, [](const Run& run) { return std::pair(run.failure, run.ended); });
  for (size_t index = 1; index < runs.size(); ++index)
    runs[index - 1].repeated = runs[index - 1].failure == runs[index].failure;
}

// A date in the future comes from a wrong clock, and must not take the place of the failure that has just happened.
const Entry* newest_failure(std::span<const Run> runs, int64_t now) {
  const Run* newest = nullptr;
  for (const Run& run : runs) {
    if (run.failure == 0 || !run.readable || run.ended < now - kDay || run.ended > now + kMinute) continue;
    if (newest == nullptr || run.ended > newest->ended) newest = &run;
  }
  return newest != nullptr ? newest->members.data() : nullptr;
}

}  // namespace

EndedRuns find_ended_runs(std::span<Entry> entries, const Folder& own, std::span<Run> room) {
  if (room.size() < entries.size()) return {};
  entries = {entries.begin(), std::ranges::partition(entries, &Entry::is_dossier).begin()};
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(job_of(entry), entry.dossier.started); });
  EndedRuns ended;
  size_t count = 0;
  for (uint64_t last_job = 0; !entries.empty();) {
    Run run = first_run(entries, own);
    entries = entries.subspan(run.members.size());
    const Entry& first = run.members[0];
    const bool begins_folder = std::exchange(last_job, first.job_hash) != first.job_hash;
    if (run.live) continue;
    ended.bytes += run.bytes + (begins_folder ? first.job_bytes : 0);
    if (begins_folder && (entries.empty() || entries[0].job_hash != first.job_hash)) run.bytes += first.job_bytes;
    room[count++] = run;
  }

  const std::span<Run> runs = room.first(count);
  mark_crash_loops(runs);
  mark_repeats(runs);
  const auto now = static_cast<int64_t>(safe::wall_time());
  const Entry* newest = newest_failure(runs, now);
  const auto spared =
      std::ranges::remove_if(runs, [&](const Run& run) { return run.own || run.members.data() == newest; });
  const std::span<Run> rest(runs.begin(), spared.begin());
  const auto worth = [&](const Run& run) {
    return std::tuple(run.failure != 0, run.ended >= now - kDay, !run.repeated || run.begins_crash_loop);
  };
  std::ranges::sort(rest, {}, [&](const Run& run) { return std::pair(worth(run), run.ended); });
  const auto first_fresh = std::ranges::find(rest, std::tuple(true, true, true), worth);
  ended.removable = {rest.begin(), first_fresh};
  ended.fresh_failures = {first_fresh, rest.end()};
  return ended;
}

}  // namespace ncclguard::journal
