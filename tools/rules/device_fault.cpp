// Sticky CUDA errors, and which of the ranks that had one are causes.
#include <fmt/format.h>

#include "rules/rules.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

// Without a culprit the finding still holds whatever all the candidates have in common.
DeviceFault examine(const Job& job, const Fault& fault) {
  const FaultContext& context = fault.context;
  const bool program_explains = !context.may_be_another_clients() &&
                                (context.code == vendor::kAssertFailed || fault.attribution.freed() != nullptr);
  DeviceFault found{{.confidence = proved_if(fault.attribution.proved()),
                     .action = program_explains ? Action::kFixCode : Action::kInvestigate,
                     .when = fault.when,
                     .where = {fault.place},
                     .xid = fault.xid},
                    &fault};
  if (context.code != 0) found.code = context.code;
  found.kernel = symbols::demangle(fault.shared([](const Suspect& it) { return it.kernel(); }));
  found.site = fault.shared([&](const Suspect& it) { return job.site(*context.process, it.site); });
  if (fault.attribution.candidates.empty() && context.autopsy)
    found.kernel = symbols::demangle(context.autopsy->kernel);
  if (found.kernel.empty()) found.kernel = symbols::demangle(std::string(context.kernel_at_pc()));
  // Which candidates are left depends on timing, so only what is known of the culprit counts.
  found.identity = fmt::format("{}|{}|{}", context.code, symbols::short_name(found.kernel), site_key(found.site));
  if (context.assertion) found.identity += "|" + context.assertion->condition;
  if (context.may_be_another_clients()) found.identity += "|mps";
  return found;
}

}  // namespace

std::vector<DeviceFault> find_device_faults(const Job& job) {
  const Faults& faults = job.faults();
  if (faults.examined.empty()) return {};
  const Fault& first = faults.examined.front();
  const bool all_victims = (first.ownership == Ownership::kPeerAccess && has_unseen_ends(job.attempt)) ||
                           (first.may_be_a_peers() && lost_a_peer(job, *first.context.process, first.context.time));
  std::vector<DeviceFault> found;
  for (const Fault& fault : faults.examined) {
    found.push_back(examine(job, fault));
    found.back().is_victim = all_victims || fault.ownership != first.ownership;
  }
  if (all_victims) return found;

  // The earliest cause speaks for all of them, so that clocks choose its details but never the ranks.
  DeviceFault lead = found.front();
  lead.where.clear();
  std::set<std::string> gpus;
  for (const DeviceFault& each : found) {
    if (!each.is_victim) lead.where.push_back(each.fault->place);
    if (!each.is_victim && each.identity == lead.identity) gpus.insert(gpu_uuid(each.fault->place));
  }
  gpus.erase("");
  const bool tie = first.may_be_a_peers() && (lead.where.size() > 1 || first.ownership == Ownership::kSharedByMps);
  lead.where.insert(lead.where.end(), faults.unexamined.begin(), faults.unexamined.end());
  if (tie) {
    std::swap(lead.tied, lead.where);
    lead.confidence = Confidence::kUnknown;
  } else if (!lead.kernel.empty() && gpus.size() > 1) {  // one bad GPU does not explain the same fault on another
    lead.on_several_gpus = true;
    lead.action = Action::kFixCode;
  }
  std::erase_if(found, [&](const DeviceFault& it) { return !it.is_victim && (tie || it.identity == lead.identity); });
  found.insert(found.begin(), std::move(lead));
  return found;
}

}  // namespace ncclguard::diagnosis
