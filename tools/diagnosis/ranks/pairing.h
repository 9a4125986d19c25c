// Signs of why two ranks fell out of step. All of these read the processes' histories.
#pragma once

#include <optional>

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

// Two calls from different lines that paired up and completed, after which one rank stayed one call behind the other.
struct Slip {
  const dossier::Member* behind;  // it made a call that the other did not
  const dossier::Member* ahead;
  const format::Collective* extra_call;
  const format::Collective* partner;
};

// Looks back from `behind`'s collective `number`. Different sites alone are no slip: ranks may run different code.
std::optional<Slip> find_slip(const dossier::Member& behind, const dossier::Member& ahead, uint64_t number);
void note_slip(const Case& job, const Slip& slip, Finding& finding);

// The member's collective of that number, or null.
const format::Collective* numbered(const dossier::Member& member, uint64_t number);

// The newest allocation of the program's own that failed by that time, or null. A program that catches the error and
// skips its batch falls out of step.
const format::Memory* failed_allocation(const dossier::Process& process, format::Nanos by);
void note_failed_allocation(const Case& job, const Place& place, format::Nanos by, Finding& finding);

inline Place place_of(const dossier::Member& member) { return {member.rank, member.process, member.end->context}; }

// Whether it is one of the member's collectives that all its ranks must make, in the same order.
inline bool is_numbered(const dossier::Member& member, const format::Collective& call) {
  return call.communicator == member.end->serial && call.number != 0 && call.operation < format::Operation::kSend &&
         call.state != format::CollectiveState::kDiscarded;
}

}  // namespace ncclguard::diagnosis
