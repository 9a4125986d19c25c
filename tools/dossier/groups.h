// Matches up the processes' records of each communicator.
#pragma once

#include <vector>

#include "dossier/attempt.h"

namespace ncclguard::dossier {

// Whether the communicator is known to have got past joining, for which every rank must have come.
bool was_formed(const format::Communicator& comm);

// Ends with one id form one group, unless they claim the same place: a fixed NCCL_COMM_ID repeats ids in every run.
// Members are in order of place, those whose place is not known first; their global ranks are not set.
std::vector<Group> match_groups(const std::vector<Process>& processes);

// Gives the processes of an attempt their global ranks, and fills in all that follows from them.
void seat_ranks(Attempt& attempt);

}  // namespace ncclguard::dossier
