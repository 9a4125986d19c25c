// An NCCL call that failed. The ranks that failed alike make one finding, which carries the checklist.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnosis/fate.h"
#include "diagnosis/health/nccl_cause.h"
#include "diagnosis/health/nccl_explanation.h"
#include "diagnosis/health/peers.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::Incident;
using format::IncidentKind;

// NCCL is often the first to notice a fault in some other kernel.
bool only_noticed_a_fault(const Process& process, const Incident& error, NcclCause cause) {
  const format::Nanos fault = fault_time(process);
  if (fault == 0 || (error.flags & format::kRecovered) != 0) return false;
  return error.time >= fault || (error.code == kUnhandledCudaError && cause == NcclCause::kUnclear);
}

bool follows_own_failure(const Process& process, const Incident& error) {
  return std::any_of(process.incidents.begin(), process.incidents.end(), [&](const Incident& earlier) {
    const bool death = earlier.kind == IncidentKind::kAbort || earlier.kind == IncidentKind::kSignal;
    return death && earlier.seq < error.seq;
  });
}

// Without its numbers, which are sizes, ranks and addresses, a warning is the same from run to run.
std::string wording(std::string_view warning) {
  std::string kept;
  for (size_t start = 0; start < warning.size();) {
    const size_t end = std::min(warning.find(' ', start), warning.size() - 1) + 1;
    const std::string_view word = warning.substr(start, end - start);
    if (word.find_first_of("0123456789/") == std::string_view::npos) kept += word;
    start = end;
  }
  return kept;
}

Place place_of(const dossier::Attempt& attempt, const Process& process, const Incident& error) {
  const format::Communicator* end = process.communicator(error.communicator);
  const uint32_t context = end != nullptr ? end->context : error.context;
  return {attempt.rank_of(process, context), &process, context};
}

// A process's first error that it did not work past counts; what follows is its aftermath.
std::vector<AlikeErrors> gather(const dossier::Attempt& attempt) {
  std::map<std::pair<Standing, std::string>, AlikeErrors> by_identity;
  for (const Process* process : attempt.processes) {
    const Incident* first_open = open_incident(*process, IncidentKind::kNcclError);
    for (const Incident& error : process->incidents) {
      const bool recovered = (error.flags & format::kRecovered) != 0;
      if (error.kind != IncidentKind::kNcclError || (!recovered && &error != first_open)) continue;
      const NcclCause cause = nccl_cause(*process, error);
      if (only_noticed_a_fault(*process, error, cause)) continue;
      Standing standing =
          is_remote(cause) || follows_own_failure(*process, error) ? Standing::kSymptom : Standing::kFailure;
      if (recovered) standing = Standing::kRecovered;
      std::string identity = cause_identity(cause);
      if (cause == NcclCause::kUnclear || cause == NcclCause::kBadArgument) {
        identity +=
            fmt::format(" {} {} {}", process->text(error.call), error.code, wording(process->text(error.message)));
      }
      AlikeErrors& alike = by_identity[{standing, identity}];
      alike.places.push_back(place_of(attempt, *process, error));
      if (alike.first != nullptr && alike.place.process->wall(alike.first->time) <= process->wall(error.time)) continue;
      alike = {cause, standing, identity, alike.places.back(), &error, std::move(alike.places)};
    }
  }
  std::vector<AlikeErrors> all;
  all.reserve(by_identity.size());
  for (auto& [identity, alike] : by_identity) all.push_back(std::move(alike));
  return all;
}

// A rank that faults or dies during set-up gives the others system and internal errors with all sorts of wording.
bool peer_explains(const Case& job, const Departures& departures, const AlikeErrors& errors) {
  const Incident& first = *errors.first;
  if (errors.cause != NcclCause::kUnclear || (first.code != kSystemError && first.code != kInternalError)) return false;
  const auto& processes = job.attempt.processes;
  const bool peer_failed = std::any_of(processes.begin(), processes.end(), [](const Process* peer) {
    if (fault_time(*peer) != 0) return true;
    const Incident* error = open_incident(*peer, IncidentKind::kNcclError);
    if (error != nullptr) return nccl_cause(*peer, *error) < NcclCause::kUnclear;
    const Incident* death = open_incident(*peer, IncidentKind::kAbort);
    if (death == nullptr) death = open_incident(*peer, IncidentKind::kSignal);
    return death != nullptr && fate(*peer) == Fate::kCrashed && !is_giving_up(*peer, *death);
  });
  const size_t absent = departures.count() + job.attempt.missing_ranks.size();
  const bool all_but_a_few = absent != 0 && absent < errors.places.size() && first.code == kSystemError;
  return peer_failed || all_but_a_few || departures.one_left_before(*errors.place.process, first.time);
}

void add_call(Finding& finding, const AlikeErrors& errors) {
  const Process& process = *errors.place.process;
  const Incident& error = *errors.first;
  std::string call = fmt::format("{} returned {} on {}", process.text(error.call), nccl_result_name(error.code),
                                 ranks_phrase(ranks({.where = errors.places})));
  if (finding.site) call += ", at " + site_phrase(finding.site);
  const std::string_view warning = process.text(error.message);
  finding.evidence.push_back({"call", call});
  finding.evidence.push_back({"warning", warning.empty() ? "not observed" : std::string(warning)});
  finding.details.push_back({"nccl.call", std::string(process.text(error.call))});
  finding.details.push_back({"nccl.result", nccl_result_name(error.code)});
  finding.details.push_back({"nccl.warning", std::string(warning)});
  finding.details.push_back({"nccl.cause", cause_identity(errors.cause)});
}

void add_cuda_call(Finding& finding, const Process& process, const Incident& error) {
  if (error.cuda_code == 0) return;
  std::string text = fmt::format("{} returned CUDA error {}", process.text(error.cuda_call), error.cuda_code);
  if (error.cuda_code == kCudaOutOfMemory) text += " (out of memory)";
  const std::vector<format::Memory>& memory = process.history().memory;
  const auto failed = std::find_if(memory.rbegin(), memory.rend(), [&](const format::Memory& each) {
    return each.event == format::MemoryEvent::kFailedAllocation && each.code == error.cuda_code &&
           each.time <= error.time;
  });
  if (failed != memory.rend()) {
    text += " when asked for " + size_phrase(failed->bytes);
    finding.details.push_back({"cuda.bytes", static_cast<int64_t>(failed->bytes)});
  }
  finding.evidence.push_back({"beneath", text});
  finding.details.push_back({"cuda.call", std::string(process.text(error.cuda_call))});
  finding.details.push_back({"cuda.code", int64_t{error.cuda_code}});
}

}  // namespace

void find_nccl_errors(const Case& job, Findings& findings) {
  std::vector<AlikeErrors> all = gather(job.attempt);
  if (all.empty()) return;
  if (all.size() > kMaxSuspects) all.resize(kMaxSuspects);  // the weightiest come first
  const Survey survey(job.attempt);
  const Departures departures(job);
  for (const AlikeErrors& errors : all) {
    const Process& process = *errors.place.process;
    const Incident& error = *errors.first;
    Finding finding{.kind = Kind::kNcclError,
                    .standing = errors.standing,
                    .when = process.wall(error.time),
                    .where = errors.places,
                    .site = site_of(job, process, error.site),
                    .code = error.code,
                    .identity = errors.identity};
    if (finding.standing == Standing::kFailure && peer_explains(job, departures, errors)) {
      finding.standing = Standing::kSymptom;
    }
    const Items items = survey.items(errors.place, error.time);
    add_call(finding, errors);
    add_cuda_call(finding, process, error);
    explain(finding, job.attempt, errors, survey, items);
    survey.add_to(finding, items);
    findings.push_back(std::move(finding));
  }
}

}  // namespace ncclguard::diagnosis
