// A process that aborted or took a fatal signal for a reason of its own.
#include <fmt/format.h>

#include <csignal>

#include "diagnosis/fate.h"
#include "diagnosis/rule.h"
#include "diagnosis/sites.h"
#include "diagnosis/waits.h"
#include "diagnosis/words.h"
#include "symbols/names.h"
#include "symbols/symbolizer.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::Incident;
using format::IncidentKind;

// PyTorch's watchdog sleeps a minute between an NCCL error and its abort.
constexpr format::Nanos kErrorToAbort = 120 * dossier::kSecond;

// A signal that the program's own handler dealt with is no crash, so the last one counts.
const Incident* fatal_incident(const Process& process) {
  if (const Incident* abort = open_incident(process, IncidentKind::kAbort)) return abort;
  const Fate end = fate(process);
  if (end == Fate::kRunning || end == Fate::kFinished) return nullptr;
  const Incident* last = nullptr;
  for (const Incident& incident : process.incidents) {
    if (incident.kind == IncidentKind::kSignal && (incident.flags & format::kRecovered) == 0) last = &incident;
  }
  return last;
}

// Whether the crash only followed from something that another rule looks into.
bool follows_from_more(const Case& job, const Process& process, const Incident* crash) {
  if (crash != nullptr && (is_by_watchdog(*crash) || is_giving_up(process, *crash))) return true;
  if (crash != nullptr && dossier::padded(crash->thread_name) == "cuda-EvtHandlr") return true;  // after a core dump
  const Incident* error = open_incident(process, IncidentKind::kNcclError);
  if (error != nullptr && (crash == nullptr || crash->time - error->time < kErrorToAbort)) return true;
  return open_incident(process, IncidentKind::kStall) != nullptr && job.waits().is_waiting(process);
}

std::string first_line(std::string_view text) {
  constexpr size_t kLongest = 300;
  const size_t start = std::min(text.find_first_not_of("\n "), text.size());
  return std::string(text.substr(start, std::min(text.find('\n', start) - start, kLongest)));
}

// The site is the Python line where there is one: the native frames beneath it are often a library's.
void place(const Case& job, const Process& process, format::Site stack, Finding& finding) {
  const symbols::CallSite native = job.symbolizer.resolve(process, stack);
  const format::Site site = native.python_caller != 0 ? native.python_caller : stack;
  finding.site = site_of(job, process, site);
  finding.identity += site_identity(finding.site);
  finding.evidence.push_back({"crashed", site_line(job, process, site)});
  if (site != stack && native.chosen) finding.evidence.push_back({"native", site_line(job, process, stack)});
}

void describe(const Case& job, const Process& process, const Incident& crash, bool with_site, Finding& finding) {
  const std::string_view exception = crash.kind == IncidentKind::kAbort ? process.text(crash.call) : "";
  const std::string message = first_line(process.text(crash.message));
  const std::string cause = crash.kind == IncidentKind::kSignal ? signal_name(crash.code)
                            : exception.empty()                 ? "abort()"
                                                : fmt::format("uncaught {}", symbols::demangle(exception));
  finding.summary = message.empty() ? cause : fmt::format("{}: {}", cause, message);
  if (is_by_watchdog(crash)) finding.summary = "its watchdog ended it by " + finding.summary;
  finding.when = process.wall(crash.time);
  finding.identity = cause;
  finding.details.push_back({"signal", int64_t{crash.kind == IncidentKind::kSignal ? crash.code : SIGABRT}});
  if (!exception.empty()) finding.details.push_back({"exception", symbols::demangle(exception)});
  if (!message.empty()) finding.details.push_back({"message", std::string(process.text(crash.message))});
  finding.evidence.push_back({"thread", fmt::format("{} (tid {})", dossier::padded(crash.thread_name), crash.tid)});
  if (!with_site) return;
  place(job, process, crash.site, finding);
  if (!exception.empty()) finding.action = Action::kFixCode;
}

}  // namespace

void find_host_crashes(const Case& job, Findings& findings) {
  size_t looked_into = 0;
  for (const Process* process : job.attempt.processes) {
    const Incident* crash = fatal_incident(*process);
    if ((crash == nullptr && fate(*process) != Fate::kCrashed) || fault_time(*process) != 0) continue;
    Finding finding{.kind = Kind::kHostCrash,
                    .confidence = Confidence::kProved,
                    .when = process->wall(process->last_seen()),
                    .where = {{job.attempt.rank_of(*process), process}},
                    .summary = fate_phrase(*process),
                    .identity = fate_phrase(*process),
                    .next = "the fault is in host code: start from that stack, which `ncclguard dump` shows whole"};
    if (follows_from_more(job, *process, crash)) finding.standing = Standing::kSymptom;
    const bool with_site = finding.standing != Standing::kSymptom && looked_into++ < kMaxSuspects;
    if (crash != nullptr) describe(job, *process, *crash, with_site, finding);
    findings.push_back(std::move(finding));
  }
}

}  // namespace ncclguard::diagnosis
