#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

std::string state_of(const Job& job, const Process& process) {
  const Wait* wait = job.waits().oldest(process);
  const bool gave_up =
      ranges::any_of(process.incidents, [&](auto& it) { return is_open(it) && is_giving_up(process, it); });
  if (fault_time(process) != 0) return "also had a device fault";
  if (wait != nullptr)
    return fmt::format("{} in {}", gave_up ? "gave up" : process.live ? "waiting" : "left waiting", wait_name(*wait));
  const format::Exception* raised = fatal_exception(process);
  if (gave_up || (raised != nullptr && is_about_peers(echo_of(job, process, *raised)))) return "gave up on a peer";
  if (waits_on_host(job, process)) return process.live ? "waiting on the host" : "left waiting on the host";
  if (process.live) return "still running";
  if (end_of(process) == End::kNotObserved) return "running when last recorded";
  return end_of(process) == End::kVanished ? "killed" : end_phrase(process);
}

// "ranks 0-6 left waiting in all-reduce 9042; rank 8 gave up on a peer"
void note_victims(const Job& job, Description& out) {
  constexpr size_t kMostStates = 3;
  std::set<const Process*> blamed;
  for (const Place& place : out.where) blamed.insert(place.process);
  std::map<std::string, std::vector<int>> by_state;
  for (const Process* process : job.attempt.processes) {
    if (!blamed.contains(process)) by_state[state_of(job, *process)].push_back(job.attempt.rank_of(*process));
  }
  std::multimap<size_t, std::string, std::greater<>> commonest_first;
  for (const auto& [state, ranks] : by_state) commonest_first.emplace(ranks.size(), ranks_phrase(ranks) + " " + state);
  std::vector<std::string> parts;
  size_t rest = 0;
  for (const auto& [count, part] : commonest_first) {
    if (parts.size() == kMostStates) rest += count;
    if (parts.size() < kMostStates) parts.push_back(part);
  }
  if (rest != 0) parts.push_back(fmt::format("{} more elsewhere", rest));
  out.line(blamed.empty() ? "ranks" : "others", joined(parts));
}

}  // namespace

Description describe(const Job& job, const Ruling& finding) {
  Description out{finding};
  switch (finding.rule) {
#define RULE(rule, kind, standing, exceptions)                                                  \
  case Rule::rule:                                                                              \
    describe(job, static_cast<const decltype(rule(job))::value_type&>(*finding.evidence), out); \
    break;
#include "verdict/table.def"
  }
  return out;
}

Description describe_verdict(const Diagnosis& diagnosis) {
  const Job& job = *diagnosis.job;
  Description out{diagnosis.verdict};
  if (out.standing == Standing::kSymptom) {
    const Description symptom = describe(job, diagnosis.findings.front());
    describe(job, UnexplainedEnd(), out);
    out.summary =
        fmt::format("only a victim's error was seen, on {}: {}", ranks_phrase(symptom.where), symptom.summary);
  } else {
    out = describe(job, diagnosis.verdict);
  }
  if (diagnosis.rival) {
    const Description rival = describe(job, *diagnosis.rival);
    out.candidates.push_back({rival.where.front().rank,
                              fmt::format("{} on {}", name(rival.kind), ranks_phrase(rival.where)),
                              "it came too close in time for the hosts' clocks to tell which was first",
                              rival.site,
                              {},
                              rival.kernel,
                              rival.stream});
  }
  const bool alone = out.kind == Kind::kUnknown && job.attempt.processes.size() == 1;
  if (out.kind != Kind::kNone && out.kind != Kind::kTerminated && !alone) note_victims(job, out);
  if (job.attempt.live || job.pause().was_cancelled) note_pause(job, out);
  const auto aside = ranges::find(diagnosis.findings, Standing::kAside, &Ruling::standing);
  if (out.kind == Kind::kNone && aside != diagnosis.findings.end()) {
    const Description worry = describe(job, *aside);
    const bool ended_well = static_cast<const CleanRun&>(*out.evidence).end == End::kFinished;
    out.summary = fmt::format("{}, but {}", ended_well ? "the job ended well" : "no failure was found", worry.summary);
    out.lines.insert(out.lines.end(), worry.lines.begin(), worry.lines.end());
    if (out.next.empty()) out.next = worry.next;
  }
  return out;
}

Details collective_details(const Collective& call) {
  Details details{{"collective.operation", operation_name(call.operation)},
                  {"collective.number", call.number},
                  {"collective.count", call.count},
                  {"collective.datatype", datatype_name(call.datatype)}};
  if (call.reduction != format::kNoReduction)
    details.emplace_back("collective.reduction", reduction_name(call.reduction));
  if (call.peer >= 0) details.emplace_back("collective.peer", call.peer);
  return details;
}

void name_collective(const Collective& call, Description& out) {
  out.collective = &call;
  out.add(collective_details(call));
}

void note_site(const Job& job, const Process& process, std::string_view label, format::Site site, Description& out) {
  out.line(label, site_line(job, process, site));
  out.line("inside", inside_line(job, process, site));
}

void note_failed_allocation(const Job& job, const Place& place, Nanos by, Description& out) {
  const format::Memory* failed = failed_allocation(*place.process, by);
  if (failed == nullptr) return;
  out.line("memory", fmt::format("an allocation of {} had failed on {} {} earlier (out of memory), at {}",
                                 size_phrase(failed->bytes), rank_phrase(place.rank),
                                 duration_phrase(by - failed->time), site_line(job, *place.process, failed->site)));
  out.add({{"failed_allocation.bytes", failed->bytes}});
}

void note_last_collective(const Job& job, const Process& process, Description& out) {
  if (process.collectives.empty()) return out.line("last call", "it had called no collective");
  const Collective& call = process.collectives.back();
  out.line("last call",
           fmt::format("{}, {} before its last sign of life, at {}", collective_name(call),
                       duration_phrase(process.last_seen() - call.time), site_line(job, process, call.site)));
}

std::string wait_name(const Wait& wait) {
  const Collective* call = wait.waiters.front().call;
  return call != nullptr ? collective_name(*call) : "the making of a communicator";
}

std::string awaited_call(const Wait& wait) {
  const Party& waiter = wait.waiters.front();
  if (waiter.call == nullptr || is_collective(*waiter.call)) return wait_name(wait);
  return fmt::format("the other side of {}'s {}", rank_phrase(waiter.rank), wait_name(wait));
}

}  // namespace ncclguard::report
