#include "progress/time_spent.h"

#include <algorithm>
#include <atomic>

#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/lifetime.h"
#include "progress/poller.h"
#include "progress/streams.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using format::Launch;
using format::Nanos;

constexpr Nanos kLongCall = 30 * safe::kMicrosecond;  // a launch takes less, unless its queue is full
constexpr Nanos kShortestSpell = safe::kMillisecond;
constexpr size_t kMostSpells = 64;
constexpr uint64_t kMostWithoutSite = 4;  // launches in a row, such as waits for events

std::atomic<Nanos> g_waited{0};
std::atomic<uint64_t> g_unmeasured{0};
// When the job's own work was last seen to run, plus the waits that have been counted since.
std::atomic<Nanos> g_accounted_until{0};

struct Sampler {
  TimeSpent totals;
  Nanos sampled = 0;
  bool was_idle = false;
  bool was_blocked = false;
  Nanos idle_since = 0;  // 0 outside a spell
  uint64_t last_launch = 0;
  IdleSpells spells;
};

// The ring may wrap meanwhile, which at worst spoils one sample.
Launch launch_at(uint64_t seq) {
  const Launch* launch = journal::find<Launch>(seq);
  return launch != nullptr ? safe::racy([&] { return *launch; }) : Launch{};
}

format::Site nearest_site(uint64_t seq, int direction) {
  format::Site site = 0;
  for (uint64_t tried = 0; site == 0 && tried < kMostWithoutSite; ++tried, seq += direction) site = launch_at(seq).site;
  return site;
}

bool host_is_blocked(Nanos now) {
  const auto waits = [&](const format::Thread& thread) {
    return safe::load(thread.call) != 0 && safe::load(thread.entered) + kLongCall < now;
  };
  const auto is_held_up = [&](const Stream* stream) {
    return (stream->submissions.load(std::memory_order_relaxed) & Stream::kSubmittersMask) != 0 &&
           launch_at(stream->newest_launch.load(std::memory_order_acquire)).time + kLongCall < now;
  };
  return std::ranges::any_of(journal::used_slots<format::Thread>(), waits) ||
         std::ranges::any_of(all_streams(), is_held_up);
}

// Only where nothing can be holding that work back.
bool runs_own_work() {
  size_t ordered = 0;  // busy streams that wait for the default one, or are it
  bool runs_in_order = false;
  for (const Stream* stream : all_streams()) {
    const uint32_t first = stream->popped.load(std::memory_order_relaxed);
    Context* context = stream->context;
    if (first == stream->pushed.load(std::memory_order_acquire) || context == nullptr || context->abandoned) continue;
    const TagPool::Tag& tag = context->tags[stream->pending[first % Stream::kMaxPending]];
    const bool runs = tag.is_own_work && !tag.follows_a_wait && !context->single_connection();
    const bool is_ordered = (safe::load(stream->record->flags) & format::kNonBlockingStream) == 0;
    if (runs && !is_ordered) return true;
    ordered += is_ordered ? 1 : 0;
    runs_in_order = runs_in_order || runs;
  }
  return runs_in_order && ordered == 1;
}

void end_spell(Sampler& sampler, Nanos now) {
  const Nanos length = now - std::exchange(sampler.idle_since, 0);
  if (length < kShortestSpell || sampler.spells.size() == kMostSpells) return;
  const std::pair sites(nearest_site(sampler.last_launch, -1), nearest_site(sampler.last_launch + 1, 1));
  loader::if_memory_allows([&] { sampler.spells[sites] += length; });
}

}  // namespace

void count_wait(Nanos duration) {
  // The job's work may have been seen up to one poll after it finished.
  const Nanos until = safe::now() + kPollPeriod;
  const Nanos wait = std::min(duration, until - std::min(until, g_accounted_until.load()));
  g_accounted_until += wait;
  g_waited += wait;
}

void count_wait_in_graph(Nanos duration) { g_waited += duration; }

void count_unmeasured_wait() { ++g_unmeasured; }

void sample_time(bool has_pending_work, bool ran_own_work) {
  auto& sampler = for_process<Sampler>();
  const Nanos now = safe::now();
  const Nanos passed = now - std::exchange(sampler.sampled, now);
  if (std::exchange(sampler.was_idle, !has_pending_work)) sampler.totals.idle += passed;
  if (std::exchange(sampler.was_blocked, host_is_blocked(now))) sampler.totals.blocked += passed;
  if (ran_own_work || runs_own_work()) g_accounted_until = now;

  const uint64_t newest = safe::load(journal::section<Launch>().claimed);
  if (sampler.idle_since != 0 && newest != sampler.last_launch) end_spell(sampler, now);
  if (sampler.idle_since == 0 && !has_pending_work) sampler.idle_since = now;
  sampler.last_launch = newest;
}

TimeSpent time_spent() {
  TimeSpent totals = for_process<Sampler>().totals;
  totals.waited = g_waited;
  totals.unmeasured = g_unmeasured;
  return totals;
}

IdleSpells take_idle_spells() { return std::exchange(for_process<Sampler>().spells, {}); }

}  // namespace ncclguard::progress
