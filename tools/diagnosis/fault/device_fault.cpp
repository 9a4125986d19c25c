// Sticky CUDA errors: which operation caused each, and which of the ranks that had one are causes.
#include <algorithm>
#include <set>

#include "diagnosis/fate.h"
#include "diagnosis/fault/describe.h"
#include "diagnosis/fault/errors.h"
#include "diagnosis/rule.h"
#include "diagnosis/words.h"
#include "dossier/liveness.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using fault::Scene;

// How far a fault is a rank's own doing; the highest that any rank reaches makes the causes.
enum class Ownership {
  kAfterItsPeer,  // in a collective whose peer on the same node was gone, and the memory that it had shared
  kAfterAnAbort,  // in work that ran on what an aborted collective left
  kInCollective,  // a peer's failure can do that too
  kOwn,
};

struct Fault {
  Finding finding;
  Ownership ownership;
};

bool has_pending_collective(const Process& process) {
  return std::any_of(process.collectives.begin(), process.collectives.end(), [&](const format::Collective& call) {
    return call.state == format::CollectiveState::kLaunched && !process.finished(call);
  });
}

// Those that cannot be victims come first, in case there are too many to examine.
std::vector<Scene> all_scenes(const dossier::Attempt& attempt) {
  std::vector<std::pair<std::pair<bool, dossier::WallTime>, Scene>> keyed;
  for (const Process* process : attempt.processes) {
    for (Scene& scene : fault::find_scenes(*process)) {
      const bool may_be_victim = scene.code != fault::kAssertFailed && has_pending_collective(*process);
      keyed.emplace_back(std::pair(may_be_victim, process->wall(scene.time)), std::move(scene));
    }
  }
  std::stable_sort(keyed.begin(), keyed.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<Scene> scenes;
  scenes.reserve(keyed.size());
  for (auto& [key, scene] : keyed) scenes.push_back(std::move(scene));
  return scenes;
}

// Both clocks are one host's.
bool peer_was_gone(const dossier::Attempt& attempt, const Scene& scene, const format::Collective* collective) {
  const Process& process = *scene.process;
  const format::Communicator* end = collective != nullptr ? process.communicator(collective->communicator) : nullptr;
  const dossier::Group* group = end != nullptr ? attempt.group_of(*end) : nullptr;
  if (group == nullptr) return false;
  return std::any_of(group->members.begin(), group->members.end(), [&](const dossier::Member& member) {
    const Process& peer = *member.process;
    if (&peer == &process || peer.node() != process.node() || !is_gone(fate(peer))) return false;
    const int64_t doubt = fate(peer) == Fate::kVanished ? dossier::kOldestLifeSign : 0;
    return peer.wall(peer.last_seen()) + doubt < process.wall(scene.time);
  });
}

bool follows_an_abort(const Scene& scene) {
  const auto& ends = scene.process->communicators;
  return std::any_of(ends.begin(), ends.end(), [&](const format::Communicator& end) {
    const bool aborted = end.state == format::CommunicatorState::kAborted && end.ended != 0 && end.ended < scene.time;
    return aborted && ends.back().created < end.ended;
  });
}

Ownership ownership(const dossier::Attempt& attempt, const Scene& scene, const fault::Judgement& judgement) {
  const auto& candidates = judgement.candidates;
  const bool in_collective =
      !candidates.empty() && candidates[0].communicates && candidates[0].freed == nullptr && !scene.assertion;
  if (in_collective) {
    return peer_was_gone(attempt, scene, candidates[0].collective) ? Ownership::kAfterItsPeer
                                                                   : Ownership::kInCollective;
  }
  return follows_an_abort(scene) ? Ownership::kAfterAnAbort : Ownership::kOwn;
}

// One bad GPU does not explain the same fault on another.
bool repeats_on_another_gpu(const Finding& finding, const std::vector<Fault>& causes) {
  if (finding.kernel.empty()) return false;
  std::set<std::string> gpus;
  for (const Fault& cause : causes) {
    const Place& place = cause.finding.where[0];
    const format::Context* context = place.process->context(place.context);
    if (context != nullptr && cause.finding.identity == finding.identity) gpus.insert(dossier::gpu_uuid(*context));
  }
  gpus.erase("");
  return gpus.size() > 1;
}

// Which of several faults in collectives came first would rest on the hosts' clocks alone.
void blame_nobody(Finding& finding) {
  for (const Place& place : finding.where) {
    finding.candidates.push_back({.rank = place.rank,
                                  .title = ranks_phrase({place.rank}),
                                  .reason = "it faulted inside a collective, which a peer's failure also causes"});
  }
  finding.where.clear();
  finding.confidence = Confidence::kUnknown;
}

// The earliest cause speaks for all of them, so that clocks choose its details but never the ranks.
Finding lead_finding(const std::vector<Fault>& causes, const std::vector<Place>& unexamined) {
  Finding lead = causes[0].finding;
  for (auto other = causes.begin() + 1; other != causes.end(); ++other) lead.where.push_back(other->finding.where[0]);
  lead.where.insert(lead.where.end(), unexamined.begin(), unexamined.end());
  if (causes[0].ownership == Ownership::kInCollective && causes.size() > 1) {
    blame_nobody(lead);
  } else if (repeats_on_another_gpu(lead, causes)) {
    lead.action = Action::kFixCode;
    lead.evidence.push_back({"repeats", "the same kernel faulted on another GPU, which points at the code"});
  }
  if (lead.where.size() > 1) {
    lead.evidence.push_back({"shown", ranks_phrase({lead.where[0].rank}) + ", the first by its host's clock"});
  }
  return lead;
}

}  // namespace

void find_device_faults(const Case& job, Findings& findings) {
  std::vector<Fault> faults;
  std::vector<Place> unexamined;
  for (const Scene& scene : all_scenes(job.attempt)) {
    if (faults.size() < kMaxSuspects) {
      const fault::Judgement judgement = fault::judge(job.attempt, scene);
      faults.push_back({fault::describe(job, scene, judgement), ownership(job.attempt, scene, judgement)});
    } else if (scene.code == fault::kAssertFailed || !has_pending_collective(*scene.process)) {
      unexamined.push_back({job.attempt.rank_of(*scene.process, scene.context.id), scene.process, scene.context.id});
    }
  }
  if (faults.empty()) return;
  std::stable_sort(faults.begin(), faults.end(), [](const Fault& a, const Fault& b) {
    return a.ownership != b.ownership ? a.ownership > b.ownership : a.finding.when < b.finding.when;
  });

  const Ownership highest = faults[0].ownership;
  std::vector<Fault> causes;
  for (Fault& fault : faults) {
    if (fault.ownership == highest && highest != Ownership::kAfterItsPeer) {
      causes.push_back(std::move(fault));
    } else {
      fault.finding.standing = Standing::kSymptom;
      fault.finding.action = Action::kInvestigate;
      findings.push_back(std::move(fault.finding));
    }
  }
  if (causes.empty()) return;
  findings.push_back(lead_finding(causes, unexamined));
  if (findings.back().where.empty()) return;
  for (Fault& cause : causes) {
    if (cause.finding.identity != causes[0].finding.identity) {
      findings.push_back(std::move(cause.finding));
    }
  }
}

}  // namespace ncclguard::diagnosis
