#include "diagnosis/health/nccl_explanation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnosis/health/facts.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

// A cause that one item of the checklist can confirm.
struct Shortage {
  NcclCause cause;
  Topic topic;
  std::string_view summary;
  std::string_view next;  // unless the item has a remedy of its own
};

constexpr Shortage kShortages[] = {
    {NcclCause::kNoInterface, Topic::kInterfaces, "NCCL found no network interface to use",
     "check NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY, also in /etc/nccl.conf and ~/.nccl.conf"},
    {NcclCause::kSharedMemory, Topic::kShm, "NCCL could not get shared memory",
     "enlarge /dev/shm, or free space in it"},
    {NcclCause::kGpuMemory, Topic::kGpuMemory, "NCCL ran out of GPU memory",
     "leave memory free for NCCL, which allocates outside PyTorch's cache at each group's first use"},
    {NcclCause::kHostMemory, Topic::kHostMemory, "NCCL ran out of host memory", "give the job more host memory"},
    {NcclCause::kLockedMemory, Topic::kMemlock, "NCCL could not lock memory for RDMA",
     "lift the limit on locked memory: `ulimit -l unlimited`"},
    {NcclCause::kOldDriver, Topic::kCuda, "the driver is too old for the CUDA that NCCL was built with",
     "update the driver, or install an NCCL built for an older CUDA"},
};

void explain_shortage(Finding& finding, const Shortage& shortage, const Item& item) {
  const bool confirmed = item.rating == Rating::kSuspect;
  finding.confidence = confirmed ? Confidence::kProved : Confidence::kLikely;
  finding.action = Action::kFixConfig;
  finding.summary = shortage.summary;
  if (confirmed) finding.summary += ": " + item.text;
  finding.next = item.remedy.empty() ? shortage.next : item.remedy;
}

// NCCL refuses two ranks with one host id and one GPU. Ranks that have a GPU to themselves may get the error too.
std::vector<Place> ranks_that_share_a_gpu(const dossier::Attempt& attempt, const AlikeErrors& errors) {
  const format::Communicator* end = errors.place.process->communicator(errors.first->communicator);
  const dossier::Group* group = end != nullptr ? attempt.group_of(*end) : nullptr;
  std::vector<Place> places = errors.places;
  if (group != nullptr) {
    places.clear();
    for (const dossier::Member& member : group->members)
      places.push_back({member.rank, member.process, member.end->context});
  }
  std::map<std::string, std::vector<Place>> by_gpu;
  for (const Place& place : places) {
    const format::Context* gpu = gpu_of(place);
    if (gpu == nullptr || dossier::gpu_uuid(*gpu).empty()) continue;
    by_gpu[dossier::gpu_uuid(*gpu).append(setting(*place.process, "NCCL_HOSTID"))].push_back(place);
  }
  std::vector<Place> sharing;
  for (const auto& [gpu, users] : by_gpu) {
    if (users.size() > 1) sharing.insert(sharing.end(), users.begin(), users.end());
  }
  return sharing;
}

void explain_duplicate(Finding& finding, const dossier::Attempt& attempt, const AlikeErrors& errors) {
  finding.action = Action::kFixConfig;
  finding.summary = "two ranks use the same GPU";
  finding.next =
      "give each rank a GPU of its own: select it by LOCAL_RANK before the first collective, and check "
      "CUDA_VISIBLE_DEVICES";
  const std::vector<Place> sharing = ranks_that_share_a_gpu(attempt, errors);
  if (sharing.empty()) return;
  finding.confidence = Confidence::kProved;
  finding.where = sharing;
  const std::string uuid = dossier::gpu_uuid(*gpu_of(sharing.front()));
  std::vector<int> first_users;
  for (const Place& place : sharing) {
    if (dossier::gpu_uuid(*gpu_of(place)) == uuid) first_users.push_back(place.rank);
  }
  finding.summary = fmt::format("{} use the same GPU, {}", ranks_phrase(first_users), uuid);
}

std::string failed_call(const AlikeErrors& errors) {
  return fmt::format("{} returned {}", errors.place.process->text(errors.first->call),
                     nccl_result_name(errors.first->code));
}

// The error names no cause, so the checklist's first suspect that configuration cures is the best lead.
void explain_unclear(Finding& finding, const AlikeErrors& errors, const Survey& survey, const Items& items) {
  finding.summary = failed_call(errors);
  finding.next = "rerun with NCCL_DEBUG=INFO, and run `ncclguard doctor` on the node";
  const std::vector<Difference>& differences = survey.differences();
  if (!differences.empty() && differences.front().must_agree) {
    const Difference& difference = differences.front();
    finding.action = Action::kFixConfig;
    finding.where = difference.odd;
    finding.summary += ", and the ranks differ: " + difference.text;
    finding.next = fmt::format("make {} the same on every rank", difference.what);
    return;
  }
  for (const Topic topic :
       {Topic::kInterfaces, Topic::kCuda, Topic::kNccl, Topic::kShm, Topic::kRdma, Topic::kMemlock}) {
    const Item& item = items[topic];
    if (item.rating != Rating::kSuspect || item.remedy.empty()) continue;
    finding.action = Action::kFixConfig;
    finding.summary += fmt::format("; the best lead is {}: {}", label(topic), item.text);
    finding.next = item.remedy;
    return;
  }
}

}  // namespace

std::string cause_identity(NcclCause cause) {
  constexpr std::string_view kNames[] = {"no_interface",  "shared_memory", "gpu_memory",
                                         "host_memory",   "locked_memory", "old_driver",
                                         "duplicate_gpu", "bad_argument",  "unclear"};
  return std::string(is_remote(cause) ? "remote" : kNames[static_cast<size_t>(cause)]);
}

void explain(Finding& finding, const dossier::Attempt& attempt, const AlikeErrors& errors, const Survey& survey,
             const Items& items) {
  const auto* shortage = std::find_if(std::begin(kShortages), std::end(kShortages),
                                      [&](const Shortage& each) { return each.cause == errors.cause; });
  if (is_remote(errors.cause) || finding.standing == Standing::kSymptom) {
    finding.summary = failed_call(errors) + ", as it does when a peer is lost";
    finding.next = "look for the rank that failed first; if no rank did, at the network";
  } else if (shortage != std::end(kShortages)) {
    explain_shortage(finding, *shortage, items[shortage->topic]);
  } else if (errors.cause == NcclCause::kDuplicateGpu) {
    explain_duplicate(finding, attempt, errors);
  } else if (errors.cause == NcclCause::kBadArgument) {
    finding.action = Action::kFixCode;
    finding.summary = failed_call(errors);
    finding.next = "correct the argument that NCCL's warning names";
  } else {
    explain_unclear(finding, errors, survey, items);
  }
}

}  // namespace ncclguard::diagnosis
