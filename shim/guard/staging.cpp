#include "guard/staging.h"

#include <algorithm>

#include "loader/driver.h"
#include "loader/heap.h"
#include "options/options.h"
#include "progress/lifetime.h"

namespace ncclguard::guard {
namespace {

using loader::driver;

constexpr uint64_t kPoolBytes = uint64_t{65} << 20;  // room for 64 MiB and its bands
constexpr size_t kMaxPools = 8;
constexpr uint64_t kAlignment = 512;

struct Pool {
  uint32_t context_id;
  uint64_t base;
  uint32_t communicator;  // 0 while it has none
  uint64_t used = 0;
  uint32_t members = 0;  // placed, and not yet launched or discarded
  progress::Position last_use;
};

struct Pools {
  std::mutex mutex;
  std::vector<Pool> all;

  Pool* of(uint32_t communicator, uint32_t context_id) {
    const auto found = std::find_if(all.begin(), all.end(), [&](const Pool& pool) {
      return pool.communicator == communicator && pool.context_id == context_id;
    });
    return found != all.end() ? &*found : nullptr;
  }
};

bool is_live(uint32_t context_id) {
  const auto contexts = progress::all_contexts();
  return std::any_of(contexts.begin(), contexts.end(), [&](const progress::Context* context) {
    return context->id() == context_id && context->handle != nullptr;
  });
}

// In place, one buffer lies inside the other.
Range enclosing(const comm::Buffers& buffers) {
  return buffers.in_place && buffers.input.bytes > buffers.output.bytes ? buffers.input : buffers.output;
}

uint64_t find_room(const Member& member, const progress::Target& target, uint64_t bytes) {
  auto& pools = progress::for_process<Pools>();
  const std::lock_guard lock(pools.mutex);
  Pool* pool = pools.of(member.communicator->serial, target.context->id());
  if (pool == nullptr) return 0;
  const bool same_stream = pool->last_use.stream_id == target.stream->id();
  if (!same_stream && (pool->members != 0 || (pool->last_use && !pool->last_use.finished()))) return 0;

  const uint64_t start = (pool->used + kBandBytes + kAlignment - 1) / kAlignment * kAlignment;
  if (bytes > kPoolBytes || start + bytes + kBandBytes > kPoolBytes) return 0;
  if (!same_stream) pool->last_use = {target.stream, target.stream->id(), 0};
  pool->used = start + bytes + kBandBytes;
  ++pool->members;
  return pool->base + start;
}

bool fill_bands(const Member& member) {
  const Staging& staging = member.staging;
  const auto fill = [&](uint64_t band) {
    return driver().cuMemsetD8Async(band, kPattern, kBandBytes, member.stream) == CUDA_SUCCESS;
  };
  return fill(staging.copy - kBandBytes) && fill(staging.copy + staging.original.bytes);
}

void unstage(Member& member) {
  leave_staging(member);
  member.staging = {};
  member.skip(format::Skip::kNotStaged);
}

bool copy(uint64_t to, uint64_t from, uint64_t bytes, const Member& member) {
  return driver_accepts(member.redirected, [&] { return driver().cuMemcpyDtoDAsync(to, from, bytes, member.stream); });
}

}  // namespace

void reserve_staging(const comm::Communicator& communicator) {
  const progress::Context* context = communicator.context;
  if (options::get().canary != format::CanaryMode::kStrict || context == nullptr || context->single_connection())
    return;
  auto& pools = progress::for_process<Pools>();
  {
    const std::lock_guard lock(pools.mutex);
    std::erase_if(pools.all, [](const Pool& pool) { return !is_live(pool.context_id); });
    if (Pool* spare = pools.of(0, context->id())) {
      spare->communicator = communicator.serial;
      return;
    }
    if (pools.all.size() >= kMaxPools || !loader::if_memory_allows([&] { pools.all.reserve(kMaxPools); })) return;
  }
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context->handle);
  CUdeviceptr base = 0;
  if (driver().cuMemAlloc(&base, kPoolBytes) != CUDA_SUCCESS) return;
  const std::lock_guard lock(pools.mutex);
  loader::if_memory_allows([&] { pools.all.push_back({context->id(), base, communicator.serial}); });
}

void release_staging(const comm::Communicator& communicator) {
  auto& pools = progress::for_process<Pools>();
  const std::lock_guard lock(pools.mutex);
  for (Pool& pool : pools.all) {
    if (pool.communicator == communicator.serial) pool.communicator = 0;
  }
}

void place_in_staging(Member& member, const progress::Target& target) {
  if (options::get().canary != format::CanaryMode::kStrict || !member.communicator->blocking || !member.output_memory)
    return;
  const Range original = enclosing(member.buffers);
  const bool eligible = target.stream != nullptr && guard_context_of(*target.context) != nullptr &&
                        (!member.buffers.in_place || member.input_memory) && !uses_registered_memory(member);
  member.staging = {original, eligible ? find_room(member, target, original.bytes) : 0};
  if (!member.staging || !fill_bands(member)) unstage(member);
}

// The output is copied in as well, so that bytes which NCCL leaves alone keep their value.
bool copy_into_staging(Member& member) {
  const Staging& staging = member.staging;
  if (!staging || copy(staging.copy, staging.original.address, staging.original.bytes, member)) return true;
  if (member.redirected) return false;
  unstage(member);
  return true;
}

bool copy_out_of_staging(const Member& member) {
  const Range& output = member.buffers.output;
  return !member.staging || copy(output.address, member.staging.moved(output.address), output.bytes, member);
}

void leave_staging(const Member& member) {
  if (!member.staging) return;
  auto& pools = progress::for_process<Pools>();
  const std::lock_guard lock(pools.mutex);
  for (Pool& pool : pools.all) {
    if (member.staging.copy - pool.base >= kPoolBytes) continue;
    pool.last_use = member.end ? member.end : progress::next_on(pool.last_use.stream);
    if (--pool.members == 0) pool.used = 0;
  }
}

}  // namespace ncclguard::guard
