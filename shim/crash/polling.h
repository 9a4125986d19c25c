// What a thread's queries of unfinished work say about its abort. Any program's watchdog shows this way. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "ncclguard/format/incidents.h"

namespace ncclguard::crash {

// The oldest work that this thread was told is not ready. The hooks of event and stream queries keep it.
struct Polling {
  uint32_t stream = 0;  // Stream::id; 0 before the first such answer
  uint64_t ordinal = 0;
  format::Nanos first = 0;  // of those answers, to a tenth of a second
  format::Nanos last = 0;
  bool saw_it_finish = false;
  bool failed = false;  // the thread's newest query returned an error
};
inline thread_local Polling t_polling;

// A backend's time-out may be found by its watchdog and acted on by another thread. So a long wait is shared with the
// process. Call this after t_polling's `last` or `saw_it_finish` has changed.
void share_polling();

// Whether this thread behaved as a watchdog does that has timed out. `exception` is the mangled type, if it threw one.
bool gave_up_polling(std::string_view exception);

// Names in the incident the work that this thread, or else another, had long been waiting for, if any.
void note_awaited_work(format::Incident& abort);

}  // namespace ncclguard::crash
