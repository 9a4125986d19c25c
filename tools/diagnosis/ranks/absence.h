// What the rules about absent ranks share.
#pragma once

#include <optional>
#include <vector>

#include "diagnosis/rule.h"
#include "diagnosis/waits.h"

namespace ncclguard::diagnosis {

// Whether an earlier rule has explained why ranks would wait or end.
bool has_explanation(const Findings& findings);

// The first rank to record a stall or to give up on its peers.
struct Alarm {
  const dossier::Process* process;
  dossier::WallTime time;  // on the common timeline
};
std::optional<Alarm> first_alarm(const Case& job);

// The waits in which some rank is stuck, and all that those lead to; indices into Waits::all.
std::vector<size_t> stuck_waits(const Case& job);

// Global ranks where they can be told: a place in the widest communicator is one.
std::vector<int> unseen_ranks(const dossier::Attempt& attempt, const Wait& wait);

Place place_of(const Party& party);

// What the absent ranks have yet to do: "all-reduce 9042", "the other side of rank 2's receive 7".
std::string awaited_call(const Wait& wait);

// Whether its main thread is blocked in torch.distributed but outside NCCL, as in the store or a Gloo barrier.
// Reads the process's history.
bool waits_outside_nccl(const dossier::Process& process);
bool is_in_torch_distributed(const dossier::Process& process, const format::ThreadStack& stack);

// Adds the line "last call": how far the rank had got.
void note_last_collective(const Case& job, const dossier::Process& process, Finding& finding);

// Says that these ranks stalled, and where the first of them stands. `wait` is one that they hold up, or null.
Finding stalled_finding(const Case& job, const std::vector<Party>& stalled, const Wait* wait);

}  // namespace ncclguard::diagnosis
