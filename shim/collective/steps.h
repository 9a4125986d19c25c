// Counts the job's steps, and records where each one's time went.
#pragma once

namespace ncclguard::collective {

// For the poller, after each poll.
void record_steps();

}  // namespace ncclguard::collective
