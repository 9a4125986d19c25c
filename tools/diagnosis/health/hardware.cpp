// A broken GPU. It takes two things: a sign of broken hardware, and a failure of this very process that the sign
// explains. An Xid alone may be a neighbour's, or may have done no harm.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnosis/fate.h"
#include "diagnosis/fault/errors.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/health/gpu_health.h"
#include "diagnosis/health/peers.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::IncidentKind;

constexpr int kEccUncorrectable = 214;
constexpr int kNvlinkUncorrectable = 220;
constexpr int kContained = 226;

// A broken GPU also makes those that read its memory fail, so only the best grade in the job is blamed.
enum class Grade { kDeviceEvent, kEccError, kLinkEvent, kLinkError };

struct Sign {
  Place place;
  const format::Context* gpu = nullptr;
  Grade grade = Grade::kLinkError;
  format::Nanos time = 0;
  int code = 0;  // the sticky error, if there was one
  std::optional<int> xid;
  std::string what;
  bool proved = false;
};

bool is_hardware_code(int code) {
  return code == kEccUncorrectable || code == kNvlinkUncorrectable || code == kContained;
}

struct Fault {
  int code = 0;
  format::Nanos time = 0;
};

Fault fault_on(const Process& process, const format::Context& gpu) {
  if (gpu.error != 0) return {gpu.error, gpu.error_time};
  const format::Incident* first = open_incident(process, IncidentKind::kFault);
  const bool here =
      first != nullptr && (first->context == gpu.id || (first->context == 0 && process.contexts.size() == 1));
  return here ? Fault{first->code, first->time} : Fault{};
}

// A GPU that stops answering gives no sticky error: calls fail in other ways, or its work never ends.
bool stopped_at(const Process& process, const format::Context& gpu, format::Nanos time) {
  if (worked_past(process, time) || fate(process) == Fate::kFinished) return false;
  for (const format::Incident& incident : process.incidents) {
    if ((incident.flags & format::kRecovered) != 0 || incident.kind == IncidentKind::kBreach) continue;
    if (close_in_time(incident.time, time)) return true;
    if (incident.time < time) return false;  // it had failed already
  }
  const bool pending = std::any_of(process.streams.begin(), process.streams.end(), [&](const format::Stream& stream) {
    return stream.context == gpu.id && stream.finished < stream.tagged;
  });
  const bool stalled = open_incident(process, IncidentKind::kStall) != nullptr;
  const bool gave_up = fate(process) == Fate::kFailed && close_in_time(process.last_seen(), time);
  return gave_up || (pending && (stalled || is_gone(fate(process))));
}

bool explains(const Process& process, const format::Context& gpu, const Xid& xid) {
  if (xid.sort == XidClass::kSoftware || xid.sort == XidClass::kOther) return false;
  const Fault fault = fault_on(process, gpu);
  if (fault.code != 0) return fault.code != fault::kAssertFailed && close_in_time(fault.time, xid.time);
  return xid.sort != XidClass::kContained && stopped_at(process, gpu, xid.time);
}

std::string error_phrase(int code) {
  if (code == kEccUncorrectable) return "an uncorrectable ECC error";
  if (code == kNvlinkUncorrectable) return "an uncorrectable NVLink error";
  return "a contained error: bad hardware, or a bad access to another GPU's memory";
}

std::optional<Sign> find_sign(const Process& process, const format::Context& gpu) {
  const Fault fault = fault_on(process, gpu);
  std::optional<Sign> best;
  const auto offer = [&](Grade grade, format::Nanos time, std::optional<int> xid, std::string what, bool proved) {
    if (!best || grade < best->grade) best = Sign{{}, &gpu, grade, time, fault.code, xid, std::move(what), proved};
  };
  std::vector<Xid> events = xids(process, gpu);
  if (const auto lost = lost_time(process, gpu))
    events.push_back({0, *lost, XidClass::kDevice, "the GPU is unreachable"});
  for (const Xid& event : events) {
    if (!explains(process, gpu, event)) continue;
    constexpr int kOffTheBus = 79;
    const bool proved = is_hardware_code(fault.code) || event.number == kOffTheBus || event.number == 0;
    const Grade grade = event.sort == XidClass::kLink ? Grade::kLinkEvent : Grade::kDeviceEvent;
    if (event.number == 0) {
      offer(grade, event.time, std::nullopt, std::string(event.meaning), proved);
    } else {
      offer(grade, event.time, event.number, fmt::format("{} (Xid {})", event.meaning, event.number), proved);
    }
  }
  if (is_hardware_code(fault.code)) {
    const bool ecc = fault.code == kEccUncorrectable;
    offer(ecc ? Grade::kEccError : Grade::kLinkError, fault.time, std::nullopt,
          fmt::format("CUDA reported {} ({})", error_phrase(fault.code), fault.code), ecc);
  }
  return best;
}

std::vector<Sign> find_signs(const dossier::Attempt& attempt) {
  std::vector<Sign> signs;
  for (const Process* process : attempt.processes) {
    for (const format::Context& gpu : process->contexts) {
      std::optional<Sign> sign = find_sign(*process, gpu);
      if (!sign) continue;
      sign->place = {attempt.rank_of(*process, gpu.id), process, gpu.id};
      signs.push_back(std::move(*sign));
    }
  }
  return signs;
}

Finding describe(const Sign& sign) {
  const Process& process = *sign.place.process;
  return {.kind = Kind::kHardware,
          .confidence = sign.proved ? Confidence::kProved : Confidence::kLikely,
          .standing = Standing::kHardware,
          .action = Action::kDrain,
          .when = process.wall(sign.time),
          .where = {sign.place},
          .summary = sign.what + "; the kernel that was running is not to blame",
          .code = sign.code != 0 ? std::optional(sign.code) : std::nullopt,
          .xid = sign.xid,
          .identity = sign.what,
          .evidence = {{"hardware", gpu_health(process, *sign.gpu, sign.time).text}},
          .next = fmt::format("drain {} and have this GPU tested; retry the job on another node", process.node())};
}

// Both ends of a link report its errors.
Finding describe_shared(const std::vector<Sign>& signs) {
  Finding finding = describe(signs.front());
  finding.confidence = Confidence::kLikely;
  finding.action = Action::kInvestigate;
  finding.where.clear();
  finding.summary = signs.front().what + " on several GPUs; the fault may be in any of them, or in a switch";
  for (size_t index = 0; index < std::min(signs.size(), kMaxSuspects); ++index) {
    const Sign& sign = signs[index];
    finding.candidates.push_back(
        {.rank = sign.place.rank,
         .title = fmt::format("{} on {}", dossier::gpu_uuid(*sign.gpu), sign.place.process->node()),
         .reason = sign.what});
  }
  finding.next = "run `ncclguard doctor` on these nodes, and read their kernel logs for Xid and SXid lines";
  return finding;
}

// Reading the memory of a peer that has faulted or died gives the same errors as a bad link.
bool peer_explains(const Case& job, const Findings& findings, const Sign& sign) {
  const bool failure = std::any_of(findings.begin(), findings.end(), [&](const Finding& finding) {
    const bool elsewhere = !finding.where.empty() && finding.where.front().process != sign.place.process;
    const bool own = finding.kind == Kind::kDeviceFault && !is_hardware_code(finding.code.value_or(0));
    return own && elsewhere && is_cause(finding);
  });
  return failure || Departures(job).one_left_before(*sign.place.process, sign.time);
}

}  // namespace

void find_broken_gpus(const Case& job, Findings& findings) {
  std::vector<Sign> signs = find_signs(job.attempt);
  if (signs.empty()) return;
  std::set<const Process*> struck;
  for (const Sign& sign : signs) struck.insert(sign.place.process);
  const auto blames_a_kernel = [&](const Finding& finding) {
    return finding.kind == Kind::kDeviceFault && !finding.where.empty() &&
           struck.contains(finding.where.front().process);
  };

  const Grade best =
      std::min_element(signs.begin(), signs.end(), [](auto& a, auto& b) { return a.grade < b.grade; })->grade;
  std::erase_if(signs, [best](const Sign& sign) { return sign.grade != best; });
  if (best == Grade::kLinkError && peer_explains(job, findings, signs.front())) {
    for (Finding& finding : findings) {
      if (blames_a_kernel(finding)) finding.standing = Standing::kSymptom;
    }
    return;
  }

  std::erase_if(findings, blames_a_kernel);
  const bool one_gpu = std::all_of(signs.begin(), signs.end(), [&](const Sign& sign) {
    return dossier::gpu_uuid(*sign.gpu) == dossier::gpu_uuid(*signs.front().gpu) &&
           sign.place.process->node() == signs.front().place.process->node();
  });
  if (best >= Grade::kLinkEvent && !one_gpu) {
    findings.push_back(describe_shared(signs));
    return;
  }
  for (const Sign& sign : signs) findings.push_back(describe(sign));
}

}  // namespace ncclguard::diagnosis
