// Damage to a collective's buffer that one rank could see by itself.
#include <fmt/format.h>

#include "diagnosis/fate.h"
#include "diagnosis/meanwhile.h"
#include "diagnosis/rule.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::Breach;
using format::BreachKind;

struct Account {
  std::string check;  // as the JSON names it
  std::string summary;
  std::string next;
};

Account account(const Breach& breach, const std::string& operation) {
  const std::string buffer =
      fmt::format("the {} of {}", breach.buffer == format::BufferRole::kInput ? "input" : "output", operation);
  switch (breach.kind) {
    case BreachKind::kTooSmall:
      return {"too_small", fmt::format("{} needs {} bytes, and {} are there", buffer, breach.bytes, breach.available),
              "allocate the buffer for all that the operation moves, or correct its count"};
    case BreachKind::kFreed:
      return {"freed", fmt::format("{} lies in memory that was freed", buffer),
              "keep the buffer alive until the operation has finished"};
    case BreachKind::kOverlap:
      return {"overlap",
              fmt::format("the input and output of {} overlap, and not in the way that NCCL allows", operation),
              "use separate buffers, or the exact in-place layout"};
    case BreachKind::kRedZone:
      return {"red_zone",
              fmt::format("{} written at offset {} past the end of the {}-byte allocation that holds {}",
                          counted(breach.bytes, "byte"), breach.offset, breach.available, buffer),
              "check the bounds of the kernels that write this buffer; the collective only noticed it"};
    case BreachKind::kInputWritten:
      return {
          "input_written",
          fmt::format("{} was written while the operation was pending, first seen at byte {}", buffer, breach.offset),
          "wait for the operation before its input is reused or freed"};
    case BreachKind::kStagingBand:
      return {"staging_band",
              fmt::format("{} written outside {}, at offset {}", counted(breach.bytes, "byte"), buffer, breach.offset),
              "check that all ranks pass the same count and type"};
    default:
      return {"other", fmt::format("a guard band of {} was breached", buffer), "report with a newer ncclguard"};
  }
}

// A buffer that is not all there explains a fault, unless the operation was seen to get through.
bool explains_fault(const Process& process, const Breach& breach, const format::Collective* collective) {
  const bool not_there = breach.kind == BreachKind::kTooSmall || breach.kind == BreachKind::kFreed;
  return not_there && (collective == nullptr || !process.finished(*collective) || fault_time(process) == 0);
}

void add_context(const Case& job, const format::Incident& incident, const format::Collective* collective,
                 Finding& finding) {
  const Place place = finding.where.front();
  const Process& process = *place.process;
  const format::Site site = collective != nullptr ? collective->site : incident.site;
  finding.site = site_of(job, process, site);
  finding.identity += site_identity(finding.site);
  finding.evidence.push_back({"called", site_line(job, process, site)});
  if (collective == nullptr) return;
  if (incident.breach.kind == BreachKind::kRedZone) {
    add_launches(job, place, launches_before(process, *collective), "it ran before the collective", finding);
  } else if (incident.breach.kind == BreachKind::kInputWritten) {
    const Launches meanwhile = launches_meanwhile(process, *collective, incident.time, collective->input);
    add_launches(job, place, meanwhile, "it ran meanwhile, with nothing to order it", finding);
    if (meanwhile.empty()) finding.evidence.push_back({"meanwhile", "no launch on another stream was observed"});
  }
}

Finding describe(const Case& job, const Process& process, const format::Incident& incident, bool in_depth) {
  const Breach& breach = incident.breach;
  const format::Collective* collective = in_depth ? process.collective(incident.collective) : nullptr;
  const format::Communicator* end =
      process.communicator(collective != nullptr ? collective->communicator : incident.communicator);
  const uint32_t context = end != nullptr ? end->context : incident.context;
  const Account told = account(breach, collective != nullptr ? collective_name(*collective) : "a collective");
  Finding finding{
      .kind = Kind::kBufferCorruption,
      .confidence = Confidence::kProved,
      .standing = explains_fault(process, breach, collective) ? Standing::kOrigin : Standing::kDamage,
      .action = Action::kFixCode,
      .when = process.wall(incident.time),
      .where = {{job.attempt.rank_of(process, context), &process, context}},
      .summary = told.summary,
      .identity = told.check,
      .details = {{"breach.check", told.check},
                  {"breach.buffer", std::string(breach.buffer == format::BufferRole::kInput ? "input" : "output")},
                  {"breach.address", fmt::format("{:#x}", breach.address)},
                  {"breach.offset", breach.offset},
                  {"breach.bytes", static_cast<int64_t>(breach.bytes)},
                  {"breach.available", static_cast<int64_t>(breach.available)},
                  {"breach.repeats", int64_t{incident.repeats}}},
      .next = told.next};
  if (collective != nullptr) note_collective(process, *collective, finding);
  if (in_depth) add_context(job, incident, collective, finding);
  if (incident.repeats != 0) finding.evidence.push_back({"repeats", "seen " + counted(incident.repeats, "more time")});
  return finding;
}

}  // namespace

void find_breaches(const Case& job, Findings& findings) {
  size_t looked_into = 0;
  for (const Process* process : job.attempt.processes) {
    bool any = false;
    for (const format::Incident& incident : process->incidents) {
      if (incident.kind != format::IncidentKind::kBreach) continue;
      findings.push_back(describe(job, *process, incident, looked_into < kMaxSuspects));
      any = true;
    }
    looked_into += any ? 1 : 0;
  }
}

}  // namespace ncclguard::diagnosis
