// Reading the live journal. Whatever is returned may be overwritten at any time, but stays mapped. Signal-safe.
#pragma once

#include <algorithm>

#include "journal/journal.h"
#include "ncclguard/format.h"

namespace ncclguard::incident {

// The first record of a table whose `key` is `value`, or null.
template <class Record>
const Record* find_by(uint32_t Record::*key, uint32_t value) {
  for (const Record& record : journal::used_slots<Record>()) {
    if (value != 0 && safe::load(record.*key) == value) return &record;
  }
  return nullptr;
}

// Visits a ring from its newest record back, for as long as `visit` returns true.
template <class Record, class Visit>
void visit_newest_first(Visit visit) {
  const uint64_t newest = safe::load(journal::section<Record>().claimed);
  for (uint64_t age = 0; age < std::min<uint64_t>(newest, journal::section<Record>().capacity); ++age) {
    const Record* record = journal::find<Record>(newest - age);
    if (record != nullptr && !visit(*record)) return;
  }
}

template <class Record, class Test>
const Record* newest_where(Test test) {
  const Record* found = nullptr;
  visit_newest_first<Record>([&](const Record& record) {
    if (test(record)) found = &record;
    return found == nullptr;
  });
  return found;
}

inline uint64_t finished_through(const format::Stream& stream) {
  return std::max(safe::load(stream.finished), safe::load(stream.marked));
}
inline bool has_unfinished_work(const format::Stream& stream) {
  return safe::load(stream.id) != 0 && safe::load(stream.submitted) > finished_through(stream);
}

// The stream's first recorded operation above `ordinal`, or null.
const format::Launch* launch_after(const format::Stream& stream, uint64_t ordinal);

// False for a wait, and for a launch that the driver refused.
bool runs_on_gpu(const format::Launch& launch);

// The stream's first unfinished operation that runs on the GPU, or null.
const format::Launch* frontier_of(const format::Stream& stream);

// Whether it is a wait for work that another stream has not finished.
bool is_open_wait(const format::Launch& launch);

bool has_finished(const format::Collective& collective);

// Visits a stack from its innermost frame outwards, for as long as `visit` returns true.
template <class Visit>
void visit_frames(format::Site site, Visit visit) {
  constexpr int kDeepestStack = 1024;
  const std::span<format::Frame> table = journal::used_slots<format::Frame>();
  uint32_t next = site & format::kSiteFrameMask;
  for (int depth = 0; depth < kDeepestStack && next != 0 && next <= table.size() && visit(table[next - 1]); ++depth)
    next = table[next - 1].caller;
}

// Whether a Python stack stands in a call that waits for other ranks.
bool is_in_peer_call(format::Site site);

// The frames of a stack to show, innermost first. For Python that is one, the job's own where there is any. Without
// symbols a native program's frames cannot be told from those of a CUDA runtime linked into it, so there are several.
struct ShownFrames {
  explicit ShownFrames(format::Site site);

  static constexpr size_t kMost = 6;
  const format::Frame* frames[kMost]{};
  size_t count = 0;
  const format::Frame* inside = nullptr;  // a Python frame within those that tells what was being done
};

// The module of a native frame, or null.
const format::Module* module_of(const format::Frame& frame);

}  // namespace ncclguard::incident
