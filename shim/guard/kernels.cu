// The guard kernels. They only ever read the job's memory. Each block serves one probe, or one chunk of a sweep.
#include "guard/probe.h"

namespace ncclguard::guard {
namespace {

__device__ uint8_t byte_at(uint64_t address) { return *reinterpret_cast<const volatile uint8_t*>(address); }

// The value does not depend on the buffer's alignment, which may differ between ranks.
__device__ uint32_t word_at(const Span& span, uint64_t offset) {
  const uint64_t address = span.address + offset;
  if (address % 4 == 0 && offset + 4 <= span.bytes) return *reinterpret_cast<const volatile uint32_t*>(address);
  uint32_t word = 0;
  for (unsigned i = 0; i < 4 && offset + i < span.bytes; ++i) word |= uint32_t{byte_at(address + i)} << (8 * i);
  return word;
}

__device__ uint32_t sample_of(const Span& span) { return word_at(span, sample_offset(span.bytes, threadIdx.x)); }

// Digests are sums of these, so threads may add in any order.
__device__ uint32_t scramble(uint32_t word, uint32_t place) {
  uint32_t hash = (word ^ (place * 0x9e3779b1U + 1)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 15)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

__device__ bool is_nan(uint64_t bits, const NanRule& rule) {
  const uint64_t sign = uint64_t{1} << (8 * rule.element_bytes - 1);
  return (bits & (sign - 1)) > rule.infinity;
}

__device__ uint64_t bits_at(const Span& buffer, uint64_t offset, uint32_t bytes) {
  const Span element{buffer.address + offset, bytes};
  return word_at(element, 0) | uint64_t{word_at(element, 4)} << 32;
}

// As Scratch::nan has it. An element of 8 bytes is read whole.
__device__ uint8_t nan_in_sample(const Probe& probe) {
  const uint64_t offset = sample_offset(probe.sampled.bytes, threadIdx.x);
  if (offset >= probe.sampled.bytes) return 0;
  const uint64_t bits =
      probe.nan.element_bytes == 8 ? bits_at(probe.sampled, offset & ~uint64_t{7}, 8) : sample_of(probe.sampled);
  for (unsigned byte = 0; byte < 4; byte += probe.nan.element_bytes) {
    if (is_nan(bits >> (8 * byte), probe.nan)) return static_cast<uint8_t>(byte + 1);
  }
  return 0;
}

// Launched as a programmatic dependent, a kernel may start while the one before it still runs.
__device__ void await_predecessor() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ uint64_t timer() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// All threads of a block call this, and get one answer.
__device__ bool disowned(const GuardMemory& memory, const Probe& probe) {
  if ((probe.flags & kIdle) != 0) return true;
  if ((probe.flags & kCaptured) == 0) return false;
  __shared__ uint32_t owner;
  if (threadIdx.x == 0) owner = static_cast<const volatile Answer&>(memory.answers[probe.slot]).owner;
  __syncthreads();
  return owner != probe.owner;
}

__device__ uint32_t band_byte(const Span& band) {
  return threadIdx.x < band.bytes ? byte_at(band.address + threadIdx.x) : 0;
}

// One thread's share of a probe. A load takes longer than all the rest of a kernel, so all are under way before the
// first is used.
struct Reading {
  uint32_t input_before;
  uint32_t input_after;
  uint32_t output;
  uint32_t borrowed_before[2];
  uint32_t borrowed_after[2];
  bool has_nan;
};

__device__ Reading read_buffers(const GuardMemory& memory, const Probe& probe) {
  const unsigned t = threadIdx.x;
  const Scratch& scratch = memory.scratch[probe.slot];
  const Sweeps* sweeps = (probe.flags & kSwept) != 0 ? &memory.sweeps[probe.slot] : nullptr;
  Reading reading{};
  if (probe.input.bytes != 0) {
    reading.input_before = sweeps != nullptr ? sweeps->before[t] : scratch.input[t];
    reading.input_after = sweeps != nullptr ? sweeps->after[t] : sample_of(probe.input);
  }
  if (probe.output.bytes != 0) reading.output = sweeps != nullptr ? sweeps->output[t] : sample_of(probe.output);
  if (probe.sampled.bytes != 0) reading.has_nan = scratch.nan[t] != 0;
  if ((probe.flags & kScanned) != 0) reading.has_nan = sweeps->first_nan[t] != kNoOffset;
  for (unsigned i = 0; i < 2; ++i) {
    reading.borrowed_before[i] = t < probe.borrowed[i].bytes ? scratch.borrowed[i][t] : 0;
    reading.borrowed_after[i] = band_byte(probe.borrowed[i]);
  }
  return reading;
}

// What a block's threads have found.
struct Findings {
  Damage damage[kDamageKinds];
  uint32_t digest;
  uint32_t nan_chunk;
  uint32_t borrowed_changed;
  uint32_t zones_filled;
  uint64_t duration;
};

__device__ void note(Damage& damage) {
  atomicAdd(&damage.count, 1U);
  atomicMin(&damage.first, threadIdx.x);
  atomicMax(&damage.last, threadIdx.x);
}

__device__ bool is_filled(const Zone& zone, const Findings& found) {
  return zone.bytes != 0 && zone.serial <= found.zones_filled;
}

// A zone is read only after the count of filled ones.
__device__ void check_patterns(const Probe& probe, Findings& found) {
  const unsigned t = threadIdx.x;
  uint32_t bytes[2];
  for (unsigned i = 0; i < 2; ++i) {
    const Zone& zone = probe.zones[i];
    bytes[i] = is_filled(zone, found) && t < zone.bytes ? byte_at(zone.address + t) : kPattern;
  }
  for (unsigned i = 0; i < 2; ++i) {
    if (bytes[i] != kPattern) note(found.damage[kInputZone + i]);
  }
  if (probe.staged.bytes == 0) return;
  if (byte_at(probe.staged.address - kBandBytes + t) != kPattern) note(found.damage[kLowBand]);
  if (byte_at(probe.staged.address + probe.staged.bytes + t) != kPattern) note(found.damage[kHighBand]);
}

__device__ void check_buffers(const Probe& probe, const Reading& reading, Findings& found) {
  const unsigned t = threadIdx.x;
  if (reading.input_before != reading.input_after) note(found.damage[kInputDamage]);
  if (probe.output.bytes != 0) atomicAdd(&found.digest, scramble(reading.output, t));
  if (reading.has_nan) atomicMin(&found.nan_chunk, t);
  for (unsigned i = 0; i < 2; ++i) {
    if (reading.borrowed_before[i] != reading.borrowed_after[i]) atomicAdd(&found.borrowed_changed, 1U);
  }
}

// Details go out first and behind a fence, which a healthy run never pays for.
__device__ void answer(const GuardMemory& memory, const Probe& probe, const Findings& found, uint32_t run) {
  Scratch& scratch = memory.scratch[probe.slot];
  scratch.owner = probe.owner;
  scratch.runs = run;

  volatile Answer& out = memory.answers[probe.slot];
  out.durations[run % kRecentRuns] =
      (run & kRunMask) << kRunShift | (found.duration < kLongestDuration ? found.duration : kLongestDuration);
  bool damaged = false;
  for (const Damage& damage : found.damage) damaged |= damage.count != 0;
  if (damaged && out.damaged_run == 0) {
    for (unsigned kind = 0; kind < kDamageKinds; ++kind) {
      out.damage[kind].count = found.damage[kind].count;
      out.damage[kind].first = found.damage[kind].first;
      out.damage[kind].last = found.damage[kind].last;
    }
    __threadfence_system();
    out.damaged_run = run;
  }
  uint64_t result = (run & kRunMask) << kRunShift | kWritten | found.digest;
  if (found.nan_chunk != kNoOffset) {
    const uint32_t within = (probe.flags & kScanned) != 0 ? memory.sweeps[probe.slot].first_nan[found.nan_chunk]
                                                          : scratch.nan[found.nan_chunk] - 1U;
    out.first_nan = uint64_t{found.nan_chunk} << 32 | within;
    result |= kSawNan;
  }
  if (found.borrowed_changed != 0) result |= kSawBorrowedChange;
  if (is_filled(probe.zones[0], found) || is_filled(probe.zones[1], found)) result |= kSawZone;
  if (damaged || found.nan_chunk != kNoOffset) __threadfence_system();
  out.results[run % kRecentRuns] = result;
}

__device__ void open_probe(const GuardMemory& memory, const Probe probe) {
  await_predecessor();
  if (disowned(memory, probe)) return;

  const bool sampled = probe.input.bytes != 0 && (probe.flags & kSwept) == 0;
  const uint32_t sample = sampled ? sample_of(probe.input) : 0;
  const uint32_t bands[2] = {band_byte(probe.borrowed[0]), band_byte(probe.borrowed[1])};
  const uint8_t nan = nan_in_sample(probe);
  Scratch& scratch = memory.scratch[probe.slot];
  if (threadIdx.x == 0) scratch.opened = timer();
  if (sampled) scratch.input[threadIdx.x] = sample;
  if (probe.sampled.bytes != 0) scratch.nan[threadIdx.x] = nan;
  for (unsigned i = 0; i < 2; ++i) {
    if (threadIdx.x < probe.borrowed[i].bytes) scratch.borrowed[i][threadIdx.x] = static_cast<uint8_t>(bands[i]);
  }
}

__device__ void close_probe(const GuardMemory& memory, const Probe probe) {
  __shared__ Findings found;
  if (threadIdx.x == 0) {
    for (Damage& damage : found.damage) damage = {0, kNoOffset, 0};
    found.digest = 0;
    found.nan_chunk = kNoOffset;
    found.borrowed_changed = 0;
  }
  await_predecessor();
  if (disowned(memory, probe)) return;

  const bool has_zone = probe.zones[0].bytes != 0 || probe.zones[1].bytes != 0;
  const uint32_t zones_filled = has_zone ? *static_cast<const volatile uint32_t*>(memory.zones_filled) : 0;
  const uint32_t last_owner = memory.scratch[probe.slot].owner;
  const uint32_t last_run = memory.scratch[probe.slot].runs;
  const uint64_t opened = memory.scratch[probe.slot].opened;
  const Reading reading = read_buffers(memory, probe);
  if (threadIdx.x == 0) {
    found.zones_filled = zones_filled;
    found.duration = timer() - opened;
  }
  __syncthreads();

  check_patterns(probe, found);
  check_buffers(probe, reading, found);
  __syncthreads();
  if (threadIdx.x == 0) answer(memory, probe, found, last_owner == probe.owner ? last_run + 1 : 1);
}

}  // namespace

extern "C" __global__ void ncclguard_open(const ProbeArguments<1> arguments) {
  open_probe(arguments.memory, arguments.probes[0]);
}

extern "C" __global__ void ncclguard_close(const ProbeArguments<1> arguments) {
  close_probe(arguments.memory, arguments.probes[0]);
}

extern "C" __global__ void ncclguard_open_group(const ProbeArguments<kProbesPerLaunch> arguments) {
  open_probe(arguments.memory, arguments.probes[blockIdx.x]);
}

extern "C" __global__ void ncclguard_close_group(const ProbeArguments<kProbesPerLaunch> arguments) {
  close_probe(arguments.memory, arguments.probes[blockIdx.x]);
}

extern "C" __global__ void ncclguard_sweep(const SweepArguments arguments) {
  __shared__ uint32_t digest;
  __shared__ uint32_t first_nan;
  __shared__ bool skip;
  if (threadIdx.x == 0) {
    digest = 0;
    first_nan = kNoOffset;
    const volatile uint32_t* owner = arguments.slot_owner;
    skip = arguments.buffer.bytes == 0 || (owner != nullptr && *owner != arguments.owner);
  }
  __syncthreads();
  if (skip) return;

  const uint64_t length = chunk_bytes(arguments.buffer.bytes);
  const uint64_t begin = length * blockIdx.x;
  const uint64_t left = begin < arguments.buffer.bytes ? arguments.buffer.bytes - begin : 0;
  const Span chunk{arguments.buffer.address + begin, left < length ? left : length};

  uint32_t sum = 0;
  for (uint64_t word = threadIdx.x; word * 4 < chunk.bytes; word += blockDim.x) {
    sum += scramble(word_at(chunk, word * 4), static_cast<uint32_t>(word));
  }
  if (sum != 0) atomicAdd(&digest, sum);
  const uint64_t elements = arguments.nan.element_bytes != 0 ? chunk.bytes / arguments.nan.element_bytes : 0;
  for (uint64_t element = threadIdx.x; element < elements; element += blockDim.x) {
    const uint32_t bytes = arguments.nan.element_bytes;
    if (!is_nan(bits_at(chunk, element * bytes, bytes), arguments.nan)) continue;
    atomicMin(&first_nan, static_cast<uint32_t>(element));
    break;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  arguments.digests[blockIdx.x] = digest;
  if (arguments.nan.element_bytes != 0) arguments.first_nan[blockIdx.x] = first_nan;
}

}  // namespace ncclguard::guard
