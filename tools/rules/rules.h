// The rules, each with its evidence. A rule is a pure function of the job's facts: it sees no other rule's findings,
// and writes no sentence. verdict/table.def weighs what it finds, and report/wording puts that into words.
#pragma once

#include "analysis/concurrent_launches.h"
#include "analysis/departures.h"
#include "analysis/digests.h"
#include "analysis/fault/faults.h"
#include "analysis/gpu_errors.h"
#include "analysis/host_failures.h"
#include "analysis/lateness.h"
#include "analysis/nccl_cause.h"
#include "analysis/overflow.h"
#include "analysis/pairing.h"
#include "analysis/pause.h"
#include "analysis/peer_kernels.h"
#include "analysis/setup.h"
#include "analysis/stalls.h"
#include "analysis/votes.h"
#include "rules/finding.h"

namespace ncclguard::diagnosis {

struct BrokenGpu : Finding {
  std::vector<GpuError> errors;  // several where a link failed, and any of its ends may be at fault
};
std::vector<BrokenGpu> find_broken_gpus(const Job& job);

struct PeerAccessError : Finding {
  GpuError error;
};
std::vector<PeerAccessError> find_peer_access_errors(const Job& job);

struct HarmlessXid : Finding {
  Place place;
  Xid event;
};
std::vector<HarmlessXid> find_harmless_xids(const Job& job);

struct DeviceFault : Finding {
  const Fault* fault;
  bool is_victim = false;  // another rank's fault or end is the likelier cause
  bool on_several_gpus = false;
  Places tied;  // ranks that all faulted inside a collective or as MPS clients, of which none is blamed
};
std::vector<DeviceFault> find_device_faults(const Job& job);

struct HostCrash : Finding {
  const Incident* incident;  // null where only the signal is known
  bool is_answer;            // to a time-out, a lost peer or an error
  std::string exception;     // its type, demangled
  format::Site stack = 0;    // where `site` lies
};
std::vector<HostCrash> find_host_crashes(const Job& job);

struct EndedOnHost : Finding {
  const HostFailure* failure;
  format::Site stack = 0;  // where `site` lies
};
struct PythonException : EndedOnHost {};
std::vector<PythonException> find_exceptions(const Job& job);
struct OutOfMemory : EndedOnHost {};
std::vector<OutOfMemory> find_out_of_memory(const Job& job);
struct CudaError : EndedOnHost {};
std::vector<CudaError> find_cuda_errors(const Job& job);

struct SkippedKernel : Finding {
  format::CudaError error;  // its code is 0 where only the refusal was recorded
};
std::vector<SkippedKernel> find_skipped_kernels(const Job& job);

struct NcclError : Finding {
  NcclCause cause;
  bool recovered;
  bool is_victim;
  Places places;  // those that failed alike, the earliest first
  const Incident* error;
  std::optional<Topic> lead;  // where the checklist finds a problem that fits
  std::optional<Difference> difference;
};
std::vector<NcclError> find_nccl_errors(const Job& job);

struct NetworkFailure : Finding {
  Places places;  // those that had an error, the earliest first
  const Incident* error;
  std::string_view endpoint;  // the node that is blamed, or empty
  std::map<std::string_view, FailedLink> links;
};
std::vector<NetworkFailure> find_network_failures(const Job& job);

struct HarmlessLinkFailure : Finding {
  std::map<std::string_view, FailedLink> links;
};
std::vector<HarmlessLinkFailure> find_harmless_link_failures(const Job& job);

struct BufferBreach : Finding {
  const Incident* incident;
  const Collective* call;  // null where its record is gone
  std::string check;       // as the JSON spells it
  bool explains_a_fault;
  Launches suspects;
};
std::vector<BufferBreach> find_breaches(const Job& job);

struct DifferingOutputs : Finding {
  Comparison comparison;
  std::vector<Side> sides;  // the ranks that share each result, the rarest result first
  MemberCall shown;
  std::vector<std::pair<Place, Launches>> concurrent;
};
std::vector<DifferingOutputs> find_differing_outputs(const Job& job);

struct NonfiniteInput : Finding {
  const Process* process;
  const Collective* call;
  bool before_the_records;  // the NaNs may have begun sooner
  bool was_raised = false;  // the program then raised an exception about NaN
};
std::vector<NonfiniteInput> find_nonfinite_input(const Job& job);

struct CollectiveMismatch : Finding {
  const Group* group;
  uint64_t number;
  std::vector<Side> sides;      // largest first
  const Collective* call;       // of the rank that is blamed, else of the smaller side
  std::string_view differs_in;  // as the JSON spells it; empty where the calls are no longer recorded
  std::optional<Slip> slip;
  bool recovered = false;
};
std::vector<CollectiveMismatch> find_collective_mismatches(const Job& job);

struct TransferMismatch : Finding {
  MemberCall send;
  MemberCall receive;
};
std::vector<TransferMismatch> find_transfer_mismatches(const Job& job);

struct ExtraCall : Finding {
  const Group* group;
  uint64_t number = 0;  // of the first unanswered call
  Side callers;
  Side rest;
  const Collective* call = nullptr;
  std::optional<Slip> slip;
  bool rest_may_have_left = false;
};
std::vector<ExtraCall> find_extra_calls(const Job& job);

struct SkippedCall : Finding {
  Party waiter;   // in the call that was skipped
  Party skipper;  // in the call that it went on to
};
std::vector<SkippedCall> find_skipped_calls(const Job& job);

struct StaleId : Finding {
  const Group* group;
  const Group* peers;  // those that wait under another id, or null
  format::Site call = 0;
  bool reused = false;  // an earlier communicator is known to have had this id
};
std::vector<StaleId> find_stale_ids(const Job& job);

struct Deadlock : Finding {
  static constexpr size_t kStepsExamined = 4;
  struct Step {
    const Wait* wait;
    std::vector<Party> ranks;  // they wait in it for those of the next step
  };
  std::vector<Step> steps;
  std::vector<int> cycle;
};
std::vector<Deadlock> find_deadlocks(const Job& job);

struct Stall : Finding {
  Party first{};
  const Wait* wait = nullptr;  // one that they hold up, or null
  Standstill at{};             // the first one's
  bool frozen = false;
};
Stall stall_of(const Job& job, const std::vector<Party>& stalled, const Wait* wait);
std::vector<Stall> find_stalled_ranks(const Job& job);

// It is a stall where `where` is not empty.
struct HostWait : Stall {
  Places waiters;  // the first has waited longest
  Places absent;
};
std::vector<HostWait> find_host_waits(const Job& job);

struct HeldTeardown : Finding {
  const format::Thread* thread;
  const format::Graph* graph;
};
std::vector<HeldTeardown> find_held_teardowns(const Job& job);

// It is a stall where `where` is not empty.
struct LatePeer : Stall {
  WaitingKernel waiting;
  std::vector<Party> late;
  bool had_ended = false;  // a late rank had, well before
  int trap = 0;            // the sticky error with which the kernel gave up
};
std::vector<LatePeer> find_peer_traps(const Job& job);
std::vector<LatePeer> find_peer_hangs(const Job& job);

struct LateArrival : Finding {
  const Process* timed_out;
  Places late;
  const Collective* call;  // of the first
  int64_t lateness;
  const format::ThreadStack* stack;  // where it stood before, or null
  bool held_up;                      // they had all been waiting outside NCCL, and for whom is not recorded
};
std::vector<LateArrival> find_late_arrivals(const Job& job);

struct DeadRank : Finding {
  Departure first;
};
std::vector<DeadRank> find_dead_ranks(const Job& job);

struct SilentRank : Finding {
  const Wait* wait;
  Party witness;
};
std::vector<SilentRank> find_silent_ranks(const Job& job);

struct Termination : Finding {
  std::vector<Departure> first;
  bool stood_still = false;  // it had made no progress, and is not known to have been resting
};
std::vector<Termination> find_terminations(const Job& job);

struct UnexplainedWait : Finding {
  const Wait* wait;  // if null, see `at`
  Standstill at{};
};
std::vector<UnexplainedWait> find_unexplained_waits(const Job& job);

// Times are microseconds in a typical one of the newest steps.
struct Straggler : Finding {
  enum class Since { kExactly, kAbout, kOrEarlier, kTheStart };

  const PeerSet* peers;
  double late = 0;
  double usual = 0;       // what its own work should take
  double lost_share = 0;  // of the job's time
  uint64_t first_step = 0;
  Since since = Since::kExactly;
  bool on_host = false;
  format::HostGap gap{};  // on the host: the one that is longest beside its peers', or zeros
  double usual_gap = 0;
};
std::vector<Straggler> find_stragglers(const Job& job);

struct CleanRun : Finding {
  bool complete;              // every rank's file was read, and was whole
  End end;                    // kFinished, kRunning or kNotObserved
  bool lost_records = false;  // for lack of room, and they could show a failure
};
std::vector<CleanRun> find_clean_run(const Job& job);

struct UnexplainedEnd : Finding {
  Places alike;  // the first process with trouble, and those that fared as it did
};
std::vector<UnexplainedEnd> find_unexplained_ends(const Job& job);

}  // namespace ncclguard::diagnosis
