#include "publish/mirror.h"

#include "incident/lookup.h"
#include "journal/journal.h"
#include "journal/room.h"
#include "journal/storage.h"
#include "publish/files.h"
#include "runtime/pruner.h"
#include "safe/worker.h"

namespace ncclguard::publish {
namespace {

constexpr uint64_t kPeriod = 30 * safe::kSecond;
constexpr uint64_t kJitter = 6 * safe::kSecond;
constexpr uint64_t kLongWait = 5 * safe::kSecond;

std::atomic<bool> g_state_wanted{false};
std::atomic<bool> g_evidence_wanted{false};
std::atomic<bool> g_written{false};

// The mirror's own.
constinit DossierFiles g_files;
uint64_t g_next_write = 0;
uint64_t g_written_waits = 0;

// Since when the main thread has stood at one line, if that is much longer than a step takes; else 0. A rank that the
// others wait for has no wait of its own to show.
format::Nanos main_thread_stuck_since(uint64_t now) {
  const format::Pace& pace = journal::slots<format::Pace>()[0];
  const auto* stack = journal::find<format::ThreadStack>(safe::load(journal::section<format::ThreadStack>().claimed));
  const format::Nanos ended = safe::load(pace.ended);
  if (stack == nullptr || safe::load(stack->time) < ended) return 0;
  return ended + uint64_t{2} * safe::load(pace.length) * safe::kMicrosecond < now ? safe::load(stack->since) : 0;
}

// Stands for the waits that have grown long; 0 for none.
uint64_t long_waits_digest() {
  const uint64_t now = safe::now();
  uint64_t digest = main_thread_stuck_since(now);
  const auto count = [&](format::Nanos since) { digest += since != 0 && since + kLongWait < now ? since : 0; };
  for (const format::Stream& stream : journal::used_slots<format::Stream>()) {
    if (safe::load(stream.tagged) > incident::finished_through(stream)) count(safe::load(stream.moved));
  }
  for (const format::Thread& thread : journal::used_slots<format::Thread>()) {
    if (safe::load(thread.call) != 0) count(safe::load(thread.entered));
  }
  return digest;
}

void write(const journal::Folder& mirror, bool evidence) {
  const safe::Fd folder = journal::create_mirror() ? mirror.open() : safe::Fd();
  // A second copy is not worth the room of the checkpoint that the job may be about to write. On a network
  // even a short one is, since the first stays on its node.
  const journal::Extent least = journal::mirror_is_remote() ? journal::Extent::kTail : journal::Extent::kWhole;
  const bool with_journal =
      evidence && (!journal::local_folder().created() || journal::copy_bytes(least) <= journal::room_for_copy(folder));
  g_written = folder && g_files.save_state(folder) && (!evidence || g_files.save_evidence(folder, with_journal));
  const bool full = !g_written && (errno == ENOSPC || errno == EDQUOT);
  if (!g_written) warn_unwritable(mirror);
  journal::note_mirror_written(g_written);
  runtime::prune_mirror(full);
}

uint64_t update_mirror() {
  const journal::Folder& mirror = *journal::mirror_folder();
  const uint64_t waits = long_waits_digest();
  const bool evidence = g_evidence_wanted.exchange(false);
  const bool wanted = g_state_wanted.exchange(false) || evidence;
  if (wanted || (waits != 0 && waits != g_written_waits) || safe::time_until(g_next_write) == 0) {
    write(mirror, evidence);
    g_written_waits = waits;
    g_next_write = safe::deadline_in(kPeriod - kJitter / 2 + safe::now() * journal::process().pid % kJitter);
  }
  return safe::kSecond;
}

constinit safe::Worker g_mirror(update_mirror);

}  // namespace

void start_mirror() {
  if (journal::mirror_folder() == nullptr) return;
  g_mirror.start("ncclguard-copy");
}

void mirror_evidence() {
  g_evidence_wanted = true;
  g_mirror.request();
}

bool flush_mirror(uint64_t timeout) {
  if (journal::mirror_folder() == nullptr) return false;
  g_state_wanted = true;
  if (g_mirror.run_round(timeout)) return g_written;
  safe::Buffer<512> message;
  journal::warn_about_storage((message << journal::mirror_folder()->root() << " does not answer").view());
  return false;
}

}  // namespace ncclguard::publish
