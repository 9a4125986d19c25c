#include "progress/out_of_memory.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "callsite/callsite.h"
#include "incident/lookup.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "ncclguard/vendor/python.h"
#include "progress/allocations.h"
#include "progress/contexts.h"
#include "runtime/housekeeping.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using format::Holder;
using format::OutOfMemory;

thread_local uint64_t t_unmapped_bytes = 0;
thread_local uint64_t t_refusal = 0;  // the Memory::seq of this thread's newest, until it is granted memory

// Many stacks share the line that is shown for them.
void find_holders(const Context& context, OutOfMemory& record) {
  std::map<std::pair<format::Text, uint64_t>, Holder> by_line;
  for (const auto& [site, holder] : held_by_site(context.record->device)) {
    const incident::ShownFrames shown(site);
    const format::Frame* frame = shown.inside != nullptr ? shown.inside : shown.frames[0];
    const bool is_python = frame != nullptr && frame->kind == format::FrameKind::kPython;
    Holder& line = by_line[is_python ? std::pair(frame->file, frame->position) : std::pair(0U, uint64_t{site})];
    line = {line.bytes + holder.bytes, site, line.count + holder.count};
    record.held += holder.bytes;
  }
  std::vector<Holder> holders;
  holders.reserve(by_line.size());
  for (const auto& [line, holder] : by_line) holders.push_back(holder);
  std::ranges::partial_sort_copy(holders, record.holders, std::greater(), &Holder::bytes, &Holder::bytes);
}

void write(OutOfMemory record, const Context* context) {
  record.time = safe::now();
  record.work = safe::racy([] { return format::work_count(journal::coverage()); });
  record.tid = safe::thread_id();
  if (context != nullptr) {
    record.context = context->id();
    loader::if_memory_allows([&] { find_holders(*context, record); });
  }
  journal::append(record);
}

// PyTorch refuses what exceeds the program's own limit without asking the driver.
void before_report(const format::Incident& incident) {
  if (incident.kind != format::IncidentKind::kException) return;
  const OutOfMemory& newest = journal::slots<OutOfMemory>()[0];
  const bool is_recorded = safe::load(newest.seq) != 0 && (safe::load(newest.flags) & format::kRetried) == 0 &&
                           !format::went_on(newest.work, format::work_count(journal::coverage()));
  if (is_recorded || !vendor::mentions(journal::text(incident.message), vendor::kOutOfGpuMemory)) return;
  if (all_contexts().size() == 1) write({.site = incident.site}, *all_contexts().begin());
}

}  // namespace

void watch_memory() { runtime::before_report(before_report); }

void memory_granted(uint64_t bytes, bool is_piece) {
  if (is_piece) bytes = t_unmapped_bytes += bytes;
  auto* refusal = journal::find<format::Memory>(t_refusal);
  if (refusal == nullptr || bytes < refusal->bytes) return;
  t_refusal = 0;
  if (refusal->after_launch != safe::load(journal::section<format::Launch>().claimed)) return;
  safe::store(refusal->event, format::MemoryEvent::kRetriedAllocation);
  OutOfMemory& newest = journal::slots<OutOfMemory>()[0];
  if (safe::load(newest.tid) == safe::thread_id()) safe::set_bits(newest.flags, format::kRetried);
}

void memory_refused(uint64_t bytes, bool is_piece, bool for_nccl) {
  const uint64_t pieces = is_piece ? std::exchange(t_unmapped_bytes, 0) : 0;
  const format::Site site = callsite::here(0);
  t_refusal = allocation_failed(pieces + bytes, site, for_nccl);
  if (for_nccl) return;
  size_t free = 0;
  size_t total = 0;
  const loader::RelaxedCapture relaxed;
  if (loader::driver().cuMemGetInfo(&free, &total) == CUDA_SUCCESS) free += pieces;
  write({.bytes = pieces + bytes, .free = free, .total = total, .site = site, .flags = is_piece ? format::kAtLeast : 0},
        current_context());
}

bool is_retrying() { return t_refusal != 0; }

void pieces_mapped() { t_unmapped_bytes = 0; }

}  // namespace ncclguard::progress
