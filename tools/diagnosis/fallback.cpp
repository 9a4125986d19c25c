#include "diagnosis/fallback.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/victims.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

bool troubled(const Process* process) {
  const Fate end = fate(*process);
  if (is_gone(end) && end != Fate::kFinished) return true;
  return std::any_of(process->incidents.begin(), process->incidents.end(), [&](const format::Incident& incident) {
    const bool passing =
        incident.kind == format::IncidentKind::kStall || incident.kind == format::IncidentKind::kSignal;
    return (incident.flags & format::kRecovered) == 0 && !(passing && end == Fate::kFinished);
  });
}

Finding unknown(const Case& job, std::string summary) {
  const bool all_read = job.attempt.missing_ranks.empty();
  return {.kind = Kind::kUnknown,
          .confidence = Confidence::kUnknown,
          .standing = Standing::kSymptom,
          .summary = std::move(summary),
          .next = all_read ? "read the job's own output for its first error"
                           : fmt::format("get the dossier or the log of {} and report again",
                                         ranks_phrase(job.attempt.missing_ranks))};
}

Finding from_symptom(const Case& job, const Finding& symptom) {
  if (symptom.kind == Kind::kUnknown) return symptom;
  Finding verdict = unknown(
      job, fmt::format("only a victim's error was seen, on {}: {}", ranks_phrase(ranks(symptom)), symptom.summary));
  verdict.identity = symptom.identity;
  return verdict;
}

std::string trouble_phrase(const Process& process) {
  return is_gone(fate(process)) ? fate_phrase(process) : "recorded an incident";
}

// Names every rank that fared alike, since one alone would read as the cause.
Finding from_failure(const Case& job, const Process& process) {
  const std::string what = trouble_phrase(process);
  std::vector<int> alike;
  for (const Process* each : job.attempt.processes) {
    if (troubled(each) && trouble_phrase(*each) == what) alike.push_back(job.attempt.rank_of(*each));
  }
  const std::string who =
      job.attempt.processes.size() == 1 && job.attempt.ranks_expected == 1 ? "the process" : ranks_phrase(alike);
  Finding verdict = unknown(job, fmt::format("{} {}, and no CUDA or NCCL call explains it", who, what));
  verdict.identity = what;
  return verdict;
}

Finding none(const Case& job, bool complete) {
  const auto& processes = job.attempt.processes;
  const bool all_finished = std::all_of(processes.begin(), processes.end(),
                                        [](const Process* each) { return fate(*each) == Fate::kFinished; });
  Finding verdict{.kind = Kind::kNone,
                  .confidence = complete ? Confidence::kLikely : Confidence::kUnknown,
                  .action = Action::kNone};
  if (!complete) {
    verdict.summary = "nothing found in what could be read, which is not the whole job";
    verdict.next = "get the other ranks' dossiers or logs and report again";
  } else if (job.attempt.live) {
    verdict.summary = "nothing found so far; the job is still running";
  } else {
    verdict.summary = all_finished ? "nothing found; the job exited with status 0"
                                   : "nothing found up to the last records; the job's end was not observed";
  }
  return verdict;
}

}  // namespace

Finding fallback_verdict(const Case& job, const Findings& findings, bool complete) {
  const auto& processes = job.attempt.processes;
  const auto failed = std::find_if(processes.begin(), processes.end(), troubled);
  // A rule's own `unknown` says more than a victim's error does.
  auto symptom =
      std::find_if(findings.begin(), findings.end(), [](const Finding& f) { return f.kind == Kind::kUnknown; });
  if (symptom == findings.end()) symptom = findings.begin();
  const bool has_symptom = symptom != findings.end() && symptom->standing == Standing::kSymptom;
  if (!has_symptom && failed == processes.end()) return none(job, complete);
  Finding verdict = has_symptom ? from_symptom(job, *symptom) : from_failure(job, **failed);
  if (processes.size() > 1) note_victims(job, verdict);
  return verdict;
}

}  // namespace ncclguard::diagnosis
