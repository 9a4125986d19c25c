#include "guard/extent.h"

#include <algorithm>

#include "loader/driver.h"
#include "safe/system.h"

namespace ncclguard::guard {
namespace {

using format::Breach;
using format::BreachKind;
using format::BufferRole;

// Where the driver says that the allocation holding `address` starts; 0 where it knows of none.
uint64_t driver_base(uint64_t address) {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  return loader::driver().cuMemGetAddressRange(&base, &bytes, address) == CUDA_SUCCESS ? base : 0;
}

// The shim's own table may have missed a call, so the driver has to agree before there is an alarm.
bool driver_agrees(const progress::Allocation& allocation, const Range& buffer) {
  if (allocation.kind == progress::AllocationKind::kMapped) return driver_base(allocation.end()) == 0;
  return driver_base(buffer.address) == allocation.base;
}

// NCCL may copy another GPU's memory, or refuse it, where a guard kernel would fault on it.
bool readable_from(const progress::Context& context, const progress::Allocation& allocation) {
  return allocation.context != nullptr ? allocation.context == &context : allocation.device == context.record->device;
}

struct Outcome {
  std::optional<progress::Allocation> memory;
  std::optional<Breach> breach;
};

Outcome check_buffer(const Range& buffer, BufferRole role, const progress::Context& context) {
  if (buffer.bytes == 0) return {};
  const auto allocation = progress::find_allocation(buffer.address, buffer.end());
  if (!allocation) {
    // Some systems let a kernel use ordinary host memory, which may have taken over a freed address.
    if (driver_base(buffer.address) != 0 || safe::is_host_memory(buffer.address) ||
        !progress::recent_free(buffer.address)) {
      return {};
    }
    return {.breach = Breach{BreachKind::kFreed, role, buffer.address, 0, buffer.bytes, 0}};
  }
  const uint64_t available = allocation->end() - buffer.address;
  if (buffer.bytes <= available) return readable_from(context, *allocation) ? Outcome{.memory = allocation} : Outcome{};
  if (!driver_agrees(*allocation, buffer)) return {};
  return {.breach = Breach{BreachKind::kTooSmall, role, buffer.address, static_cast<int64_t>(available), buffer.bytes,
                           available}};
}

std::optional<Breach> check_overlap(const comm::Buffers& buffers) {
  if (buffers.in_place || !buffers.input.overlaps(buffers.output)) return std::nullopt;
  const uint64_t first = std::max(buffers.input.address, buffers.output.address);
  const uint64_t end = std::min(buffers.input.end(), buffers.output.end());
  return Breach{BreachKind::kOverlap,
                BufferRole::kOutput,
                buffers.output.address,
                static_cast<int64_t>(first - buffers.output.address),
                end - first,
                buffers.output.bytes};
}

}  // namespace

std::optional<Breach> check_extents(Member& member, const progress::Context& context) {
  const comm::Buffers& buffers = member.buffers;
  if (!buffers.known) {
    if (member.record.count != 0) member.skip(format::Skip::kUnknownType);
    return std::nullopt;
  }
  if (buffers.input.bytes == 0 && buffers.output.bytes == 0) return std::nullopt;

  const Outcome output = check_buffer(buffers.output, BufferRole::kOutput, context);
  const Outcome input = check_buffer(buffers.input, BufferRole::kInput, context);
  const auto breach = output.breach ? output.breach : input.breach ? input.breach : check_overlap(buffers);
  if (breach) {
    member.record.checks |= format::bit(format::Check::kExtent);
    member.skip(format::Skip::kFailedExtent);
    return breach;
  }
  member.input_memory = input.memory;
  member.output_memory = output.memory;
  if ((buffers.input.bytes != 0 && !input.memory) || (buffers.output.bytes != 0 && !output.memory)) {
    member.skip(format::Skip::kUnknownMemory);
  } else {
    member.record.checks |= format::bit(format::Check::kExtent);
  }
  return std::nullopt;
}

}  // namespace ncclguard::guard
