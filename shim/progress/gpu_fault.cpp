#include "progress/gpu_fault.h"

#include <algorithm>

#include "fault/hardware_record.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/allocations.h"
#include "progress/graphs.h"
#include "progress/kernels.h"

namespace ncclguard::progress {
namespace {

using format::AddressKind;

// The driver maps this much at a time, so an overrun faults only where such a block ends.
constexpr uint64_t kMappedBlock = 2 << 20;
// How far from a stray pointer the first blocks of a kernel may reach.
constexpr uint64_t kLargestStrayReach = 256 << 20;

void add_instruction(const Context& context, const fault::HardwareRecord& seen, format::GpuFault& record) {
  const auto found =
      fault::find_instruction(context.own_kernels(), loaded_kernels(context), seen.lowest_pc, seen.highest_pc);
  if (!found) return;
  record.kernel = found->kernel;
  record.pc_offset = found->offset;
  if (!found->source) return;
  record.file = journal::store_text(found->source->file);
  record.line = found->source->line;
}

// An allocation is near if the address lies within its own size, or two blocks, of it.
Allocation nearest(const AddressRange& fault, const Allocation& below, const Allocation& above) {
  if (fault.start < below.end()) return below;
  if (above.bytes != 0 && above.base < fault.end) return above;
  const auto is_near = [](const Allocation& it, uint64_t gap) {
    return it.bytes != 0 && gap <= std::max(it.bytes, 2 * kMappedBlock);
  };
  const uint64_t past = fault.start - below.end();
  const uint64_t before = above.base - fault.start;
  if (is_near(above, before) && (!is_near(below, past) || before + kMappedBlock < past)) return above;
  return is_near(below, past) ? below : Allocation{};
}

PointerTest add_memory(format::GpuFault& record) {
  const uint64_t bytes = record.address_kind == AddressKind::kPage ? format::kFaultPageBytes : 1;
  const AddressRange fault{record.address, record.address + bytes};
  const auto [below, above] = allocations_around(fault.start);
  Allocation near = nearest(fault, below, above);
  const bool inside = near.base < fault.end && fault.start < near.end();
  // The address of a misaligned access may well be valid, in memory that the table does not hold.
  const bool unmapped = !inside && record.address_kind == AddressKind::kPage;
  if (!inside && !unmapped) near = {};
  record.allocation = near.base;
  record.allocation_bytes = near.bytes;
  record.allocated_at = near.site;
  PointerTest test{.allocation = {near.base, near.end()}};
  if (!unmapped) return test;

  record.freed = recent_free(fault.start, bytes).value_or(format::Memory{});
  const uint64_t start = record.freed.seq != 0 ? std::min(record.freed.address, fault.start) : fault.start;
  // A pointer to the end of a live allocation is no sign of anything, unless a freed one began there.
  test.at_fault = {std::max(start, below.end() + (record.freed.seq != 0 ? 0 : 1)), fault.end};
  test.below_fault = {std::max(below.end() + 1, fault.start - std::min(fault.start, kLargestStrayReach)), fault.end};
  return test;
}

bool is_only_context(const Context& context) {
  return std::ranges::none_of(all_contexts(),
                              [&](const Context* it) { return it != &context && it->handle != nullptr; });
}

}  // namespace

void record_gpu_fault(const Context& context) {
  const std::optional<fault::HardwareRecord> seen = fault::take_hardware_record(is_only_context(context));
  if (!seen) return;
  format::GpuFault record{
      .context = context.id(), .address_kind = seen->address_kind, .address = seen->address, .access = seen->access};
  if (seen->lowest_pc != 0) loader::if_memory_allows([&] { add_instruction(context, *seen, record); });
  if (record.address_kind == AddressKind::kPage || record.address_kind == AddressKind::kExact) {
    const PointerTest test = add_memory(record);
    flag_launches(context, test);
    Graph::flag_nodes(context, test);
  }
  journal::append(record);
}

}  // namespace ncclguard::progress
