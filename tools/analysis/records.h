// The names and look-ups that all of the analysis shares.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "dossier/attempt.h"
#include "ncclguard/sites.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "ncclguard/vendor/python.h"

namespace ncclguard::diagnosis {

namespace ranges = std::ranges;
using dossier::Attempt, dossier::Group, dossier::kSecond, dossier::Member, dossier::Process, dossier::WallTime;
using dossier::before;
using format::Collective, format::Communicator, format::Incident, format::IncidentKind;
using format::Launch, format::LaunchKind, format::Nanos, format::Operation;
using sites::contains, vendor::mentions;

// A rule reads the history of at most this many processes, so that a job of any size fits in time and memory.
inline constexpr size_t kMaxSuspects = 32;

// A rank and its GPU.
struct Place {
  int rank = dossier::kNoRank;
  const Process* process = nullptr;
  uint32_t context = 0;  // Context::id; 0 for the GPU that the process works on
};
using Places = std::vector<Place>;

inline Place place_of(const Attempt& attempt, const Process& process, uint32_t context = 0) {
  return {attempt.rank_of(process, context), &process, context};
}
inline Place place_of(const Member& member) { return {member.rank, member.process, member.comm->context}; }
inline Places places_of(const std::vector<Member>& members) {
  Places places;
  for (const Member& member : members) places.push_back(place_of(member));
  return places;
}
// On the GPU of that communicator, else on `context`.
Place place_in(const Attempt& attempt, const Process& process, uint32_t communicator, uint32_t context = 0);
const format::Context* gpu_of(const Place& place);  // or null
std::string gpu_uuid(const Place& place);           // or empty

// The known ranks of places, parties or members; sorted, each once.
template <class Items>
std::vector<int> ranks_of(const Items& items) {
  std::set<int> ranks;
  for (const auto& item : items) ranks.insert(item.rank);
  ranks.erase(dossier::kNoRank);
  return {ranks.begin(), ranks.end()};
}

// Null for a communicator that was not recorded or has no id.
const Group* group_of(const Attempt& attempt, const Process& process, uint32_t communicator);

// Whether all ranks of its communicator must make the call; sends and receives are between two.
inline bool is_collective(const Collective& call) { return call.operation < Operation::kSend; }
inline bool is_transfer(const Collective& call) {
  return call.operation == Operation::kSend || call.operation == Operation::kRecv;
}
inline uint64_t bytes_of(const Collective& call) { return call.count * call.element_bytes; }
// Whether it takes a place in the order of its communicator's calls.
inline bool is_counted(const Collective& call) {
  return call.number != 0 && call.state != format::CollectiveState::kDiscarded;
}
inline bool is_numbered(const Member& member, const Collective& call) {
  return call.communicator == member.comm->serial && is_collective(call) && is_counted(call);
}
// Whether `other`, a call of `peer`, is of the sort that answers the send or receive `call` of the rank at `place`.
inline bool answers(const Member& peer, const Collective& other, const Collective& call, int place) {
  return other.communicator == peer.comm->serial && is_transfer(other) && other.operation != call.operation &&
         other.peer == place && is_counted(other);
}
struct MemberCall {
  const Member* member;
  const Collective* call;
};

// The member's collective of that number, or null. It reads the history for an old one.
const Collective* numbered(const Member& member, uint64_t number);
// When it called its newest collective, or 0.
inline Nanos last_call_time(const Process& process) {
  return process.collectives.empty() ? 0 : process.collectives.back().time;
}

// Whether the job did not work past it.
inline bool is_open(const Incident& incident) { return (incident.flags & format::kRecovered) == 0; }
const Incident* open_incident(const Process& process, IncidentKind kind);  // the first, or null
// When its first sticky CUDA error was noticed, or 0.
Nanos fault_time(const Process& process);
// The newest allocation of the program's own that failed by that time, or null. Reads the history.
const format::Memory* failed_allocation(const Process& process, Nanos by);

template <class Record>
bool has(const Record& record, uint32_t flag) {
  return (record.flags & flag) != 0;
}

}  // namespace ncclguard::diagnosis
