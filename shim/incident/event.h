// Incidents as a handler or a callback hears of them. Signal-safe.
#pragma once

#include <array>
#include <cstdint>

#include "ncclguard/format/incidents.h"

namespace ncclguard::incident {

inline constexpr std::array kEventNames{"fault", "nccl_error", "breach", "stall", "abort", "exception", "cuda_error"};

// Bit N stands for kEventNames[N].
using Events = uint32_t;
inline constexpr Events kAbortEvent = 1U << 4;

constexpr Events event_of(format::IncidentKind kind) {
  switch (kind) {
    case format::IncidentKind::kFault:
      return 1U << 0;
    case format::IncidentKind::kNcclError:
      return 1U << 1;
    case format::IncidentKind::kBreach:
      return 1U << 2;
    case format::IncidentKind::kStall:
      return 1U << 3;
    case format::IncidentKind::kException:
      return 1U << 5;
    case format::IncidentKind::kCudaError:
      return 1U << 6;
    case format::IncidentKind::kDeviceAssert:
      return 0;
    default:
      return kAbortEvent;
  }
}

}  // namespace ncclguard::incident
