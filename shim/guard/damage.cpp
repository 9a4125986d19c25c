#include "guard/damage.h"

#include <algorithm>

#include "guard/red_zones.h"

namespace ncclguard::guard {
namespace {

using format::Breach;
using format::BreachKind;
using format::BufferRole;

// From the first damaged byte to the last: some in between may happen to equal the pattern.
uint64_t length_of(const Damage& damage) { return uint64_t{damage.last} - damage.first + 1; }

Breach input_breach(const Damage& damage, const Probe& probe) {
  const uint64_t bytes = probe.input.bytes;
  const bool swept = (probe.flags & kSwept) != 0;
  const uint64_t width = swept ? chunk_bytes(bytes) : sizeof(uint32_t);
  const uint64_t offset = swept ? width * damage.first : sample_offset(bytes, damage.first);
  return {BreachKind::kInputWritten,    BufferRole::kInput, probe.input.address,
          static_cast<int64_t>(offset), damage.count,       std::min<uint64_t>(kSamples, (bytes + width - 1) / width)};
}

Breach band_breach(const Damage& damage, const Member& member, int64_t band_offset) {
  const Range& staged = member.staging.original;
  return {BreachKind::kStagingBand,   BufferRole::kOutput, staged.address,
          band_offset + damage.first, length_of(damage),   staged.bytes};
}

}  // namespace

std::vector<Breach> breaches_in(const Answer& answer, const Member& member) {
  std::vector<Breach> breaches;
  breaches.reserve(kDamageKinds);  // before a zone is retired
  const Probe& probe = member.probe;
  if (answer.damage[kInputDamage].count != 0) breaches.push_back(input_breach(answer.damage[kInputDamage], probe));

  for (const BufferRole role : {BufferRole::kInput, BufferRole::kOutput}) {
    const auto index = static_cast<unsigned>(role);
    const Damage& damage = answer.damage[kInputZone + index];
    const auto& memory = role == BufferRole::kInput ? member.input_memory : member.output_memory;
    if (damage.count == 0 || !memory || !retire_red_zone(memory->base, probe.zones[index].serial)) continue;
    breaches.push_back({BreachKind::kRedZone, role, memory->base, damage.first, length_of(damage), memory->bytes});
  }

  if (answer.damage[kLowBand].count != 0) {
    breaches.push_back(band_breach(answer.damage[kLowBand], member, -int64_t{kBandBytes}));
  }
  if (answer.damage[kHighBand].count != 0) {
    breaches.push_back(band_breach(answer.damage[kHighBand], member, static_cast<int64_t>(probe.staged.bytes)));
  }
  return breaches;
}

}  // namespace ncclguard::guard
