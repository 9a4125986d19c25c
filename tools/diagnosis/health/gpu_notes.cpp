// Says what the hardware showed beside each device fault, and lists hardware events that stopped nothing.
#include <fmt/format.h>

#include "diagnosis/fate.h"
#include "diagnosis/health/gpu_health.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {
namespace {

void annotate(Finding& finding) {
  const format::Context* gpu = finding.where.empty() ? nullptr : gpu_of(finding.where.front());
  if (gpu == nullptr) return;
  const dossier::Process& process = *finding.where.front().process;
  const format::Nanos time = gpu->error_time != 0 ? gpu->error_time : fault_time(process);
  finding.xid = xid_of_fault(xids(process, *gpu), finding.code.value_or(0), time);
  finding.evidence.push_back({"hardware", gpu_health(process, *gpu, time, finding.xid).text});
}

void list_events(const dossier::Process& process, const format::Context& gpu, Findings& findings) {
  for (const Xid& xid : xids(process, gpu)) {
    if (xid.sort == XidClass::kSoftware || xid.sort == XidClass::kOther) continue;
    const std::string uuid = dossier::gpu_uuid(gpu);
    findings.push_back({.kind = Kind::kHardware,
                        .standing = Standing::kRecovered,
                        .when = process.wall(xid.time),
                        .summary = fmt::format("Xid {} ({}) on {} of {} explains no failure of this job", xid.number,
                                               xid.meaning, uuid, process.node()),
                        .xid = xid.number,
                        .identity = fmt::format("Xid {} on {}", xid.number, uuid),
                        .next = fmt::format("run `ncclguard doctor` on {}", process.node())});
  }
}

}  // namespace

void note_gpu_health(const Case& job, Findings& findings) {
  bool hardware_blamed = false;
  for (Finding& finding : findings) {
    if (finding.kind == Kind::kDeviceFault) annotate(finding);
    hardware_blamed |= finding.kind == Kind::kHardware;
  }
  if (hardware_blamed) return;
  for (const dossier::Process* process : job.attempt.processes) {
    for (const format::Context& gpu : process->contexts) list_events(*process, gpu, findings);
  }
}

}  // namespace ncclguard::diagnosis
