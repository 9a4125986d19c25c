#include "guard/plan.h"

#include <nccl.h>

#include <algorithm>

#include "guard/red_zones.h"
#include "options/options.h"

namespace ncclguard::guard {
namespace {

// An operation whose extents are unknown could write anywhere.
bool written_by_others(const Range& range, const Member& member, std::span<const Member> group) {
  return std::any_of(group.begin(), group.end(), [&](const Member& other) {
    const bool unknown = !other.buffers.known && other.record.output != 0;
    return &other != &member && (unknown || other.buffers.output.overlaps(range));
  });
}

Span span_of(const Range& range) { return {range.address, range.bytes}; }

void plan_borrowed_bands(Probe& probe, const Member& member, const progress::Allocation& memory,
                         std::span<const Member> group) {
  const Range& output = member.buffers.output;
  const uint64_t below = std::min<uint64_t>(kBorrowedBytes, output.address - memory.base);
  const uint64_t above = std::min<uint64_t>(kBorrowedBytes, memory.end() - output.end());
  const Range bands[2] = {{output.address - below, below}, {output.end(), above}};
  for (unsigned i = 0; i < 2; ++i) {
    if (!written_by_others(bands[i], member, group)) probe.borrowed[i] = span_of(bands[i]);
  }
}

}  // namespace

bool sweeps_whole_buffers(const progress::Context& context) {
  return options::get().canary == format::CanaryMode::kStrict && !context.single_connection();
}

Probe plan_probe(const Member& member, std::span<const Member> group, const progress::Context& context) {
  const comm::Buffers& buffers = member.buffers;
  Probe probe{
      .slot = member.lease->slot, .owner = member.lease->owner, .flags = member.lease->captured ? kCaptured : 0};
  if (sweeps_whole_buffers(context)) probe.flags |= kSwept;

  if (member.input_memory) {
    const bool stays = !buffers.in_place || member.staging;
    if (stays && !written_by_others(buffers.input, member, group)) probe.input = span_of(buffers.input);
    probe.nan = nan_rule(member.record.datatype);
    if (probe.nan.element_bytes != 0 && (probe.flags & kSwept) != 0) {
      probe.flags |= kScanned;
    } else if (probe.nan.element_bytes != 0 && member.record.reduction != format::kNoReduction) {
      // What is only moved may hold padding that was never written.
      probe.sampled = span_of(buffers.input);
    }
    probe.zones[0] = red_zone_of(member.input_memory->base, context);
  }
  if (!member.output_memory) return probe;

  if (comm::shares_output(member.record.operation) && !written_by_others(buffers.output, member, group)) {
    probe.output = span_of(buffers.output);
  }
  if (member.staging) {
    probe.staged = {member.staging.copy, member.staging.original.bytes};
    probe.output.address = member.staging.moved(buffers.output.address);
  } else {
    plan_borrowed_bands(probe, member, *member.output_memory, group);
  }
  probe.zones[1] = red_zone_of(member.output_memory->base, context);
  if (probe.zones[0].address == probe.zones[1].address) probe.zones[0] = {};
  return probe;
}

NanRule nan_rule(int datatype) {
  // By number, since older headers lack the 8-bit types. E4M3 has no infinity, and one NaN above its largest value.
  constexpr int kFloat8E4M3 = 10;
  constexpr int kFloat8E5M2 = 11;
  switch (datatype) {
    case ncclFloat16:
      return {0x7c00, 2};
    case ncclBfloat16:
      return {0x7f80, 2};
    case ncclFloat32:
      return {0x7f80'0000, 4};
    case ncclFloat64:
      return {0x7ff0'0000'0000'0000, 8};
    case kFloat8E4M3:
      return {0x7e, 1};
    case kFloat8E5M2:
      return {0x7c, 1};
    default:
      return {};
  }
}

}  // namespace ncclguard::guard
