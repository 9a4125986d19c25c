// When the grace period ends. A program that salvages GPU memory gets time to finish. Signal-safe.
#pragma once

#include <cstdint>

namespace ncclguard::crash {

// How long a program that was rescued at that time may still run. For the one thread that counts the period.
uint64_t grace_left(uint64_t rescued_at);

// The period does not end within this time.
void extend_grace(uint64_t duration);

// Bytes have reached the host. The period starts again, and also while the program writes that many out.
void note_salvaged(uint64_t bytes);

// The time that a salvage waits does not count, up to two of its time-outs since it last made progress.
class SalvageUnderWay {
 public:
  SalvageUnderWay();
  SalvageUnderWay(const SalvageUnderWay&) = delete;
  SalvageUnderWay& operator=(const SalvageUnderWay&) = delete;
  ~SalvageUnderWay();

 private:
  uint64_t began_;
};

}  // namespace ncclguard::crash
