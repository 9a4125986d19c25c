// Keeps the journal's Process record. Signal-safe.
#pragma once

#include "ncclguard/format/process.h"

namespace ncclguard::runtime {

// Again, if the journal has been lost.
void record_identity();

// Workers of mp.spawn and Ray may set RANK only after they have used a GPU. Does nothing once a rank is known.
void record_late_rank();

// The fields that change while the process lives.
void refresh_process_record();

void record_ending(format::Ending ending, int status);

// Takes back a death by a signal that the process has long outlived.
void forget_survived_signal();

}  // namespace ncclguard::runtime
