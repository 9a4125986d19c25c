// How processes and jobs ended.
#include <csignal>

#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

constexpr const char* kGetTheRest = "get the other ranks' dossiers or logs and report again";

// For a killed process: its size, its limit, and whether memory is known to be why.
void note_host_memory(const Job& job, const Process& process, Description& out) {
  const uint64_t resident = process.self.resident_bytes;
  const uint64_t limit = process.self.memory_limit_bytes;
  const bool for_memory = was_oom_killed(job.attempt, process);
  out.line("host",
           fmt::format("{}; {}{}", resident != 0 ? size_phrase(resident) + " resident" : "resident size not observed",
                       limit != 0 ? "cgroup limit " + size_phrase(limit) : "no cgroup limit",
                       for_memory ? "; OOM-killed: its cgroup then counted a kill for want of memory" : ""));
  out.add(
      {{"host.resident_bytes", resident}, {"host.memory_limit_bytes", limit}, {"host.oom_kill_counted", for_memory}});
  if (for_memory)
    out.next = "give the job more host memory, or make it use less: fewer data loader workers, less caching";
}

void note_kill(const Job& job, const Process& process, Description& out) {
  out.next = fmt::format("see the kernel's and the scheduler's logs on {} for who killed it", process.node());
  note_host_memory(job, process, out);
}

}  // namespace

void describe(const Job& job, const HostCrash& found, Description& out) {
  const Process& process = *found.where.front().process;
  out.summary = end_phrase(process);
  out.next = "the fault is in host code: start from that stack, which `ncclguard dump` shows whole";
  if (found.incident == nullptr) return;
  const Incident& crash = *found.incident;
  const bool by_signal = crash.kind == IncidentKind::kSignal;
  const std::string message = first_line(process.text(crash.message));
  out.summary = fmt::format("{}{}{}", is_by_watchdog(crash) ? "its watchdog ended it by " : "",
                            by_signal                 ? signal_name(crash.code)
                            : found.exception.empty() ? "abort()"
                                                      : "uncaught " + found.exception,
                            message.empty() ? "" : ": " + message);
  if (is_by_sanitizer(crash)) {
    out.summary = message;
  } else {
    out.add({{"signal", by_signal ? crash.code : SIGABRT}});
  }
  if (!found.exception.empty())
    out.add({{"exception.type", found.exception}, {"exception.message", process.text(crash.message)}});
  if (!message.empty()) out.add({{"message", process.text(crash.message)}});
  out.line("thread", fmt::format("{} (tid {})", dossier::padded(crash.thread_name), crash.tid));
  if (found.is_answer) return;
  note_site(job, process, "crashed", found.stack, out);
  if (found.stack != crash.site && job.site(process, crash.site))
    out.line("native", site_line(job, process, crash.site));
}

void describe(const Job& job, const DeadRank& found, Description& out) {
  const Process& process = *found.first.process;
  const auto awaited = job.waits().awaited.find(&process);
  const std::string before =
      awaited == job.waits().awaited.end() ? "" : " before " + awaited_call(job.waits().all[awaited->second.front()]);
  const char* who = found.where.size() == 1 ? "it" : "each";
  out.summary = fmt::format("{} {}{}, ahead of the other ranks", who, end_phrase(process), before);
  if (found.first.how == End::kFinished) {
    out.summary = fmt::format("{} left early, with status 0{}{}", who, before.empty() ? "" : ",", before);
    out.next = "give every rank the same number of steps: look for uneven data, or a batch that was skipped";
  } else if (found.first.how == End::kFailed) {
    out.next = "read that rank's own output: its error is the first, and the others' follow from it";
  } else if (found.first.how == End::kStopped) {
    out.next = fmt::format("find who signalled it; {} may have been preempted or drained", process.node());
  } else {
    note_kill(job, process, out);
  }
  note_last_collective(job, process, out);
  note_failed_allocation(job, found.where.front(), process.last_seen(), out);
}

void describe(const Job& job, const SilentRank& found, Description& out) {
  out.summary = fmt::format("{} saw a peer's connection close in {}, and every other rank was still there",
                            rank_phrase(found.witness.rank), wait_name(*found.wait));
  note_kill(job, *found.where.front().process, out);
}

void describe(const Job& job, const Termination& found, Description& out) {
  std::vector<int> ranks;
  ranks.reserve(found.first.size());
  for (const Departure& each : found.first) ranks.push_back(job.attempt.rank_of(*each.process));
  const std::string who = ranks.size() != job.attempt.processes.size()
                              ? fmt::format("the first to end ({})", ranks_phrase(ranks))
                          : job.attempt.ranks_expected == 1 ? "the process"
                                                            : "every rank";
  const Process& first = *found.first.front().process;
  out.summary = fmt::format("the job was ended from outside, with no failure before it: {} {}", who, end_phrase(first));
  out.next = "retry from the last checkpoint; the scheduler's log says who ended it";
  if (found.stood_still) {
    out.summary = fmt::format("the job had made no progress for {} when it was ended from outside{}: {} {}",
                              duration_phrase(job.pause().idle), found.site ? ", at " + brief(*found.site) : "", who,
                              end_phrase(first));
    out.next =
        stands_in(first, vendor::kLockWaits)
            ? "it was waiting for a lock file. If a killed run left that behind, remove it, or a retry hangs again"
            : "if it should not take that long there, find what it waits for, or a retry may hang again";
  }
  if (found.first.front().how == End::kVanished) note_host_memory(job, first, out);
  if (out.standing != Standing::kUndecided) return;
  out.summary = "the ranks that were seen were ended from outside; one that was not seen may have died first";
  out.next = kGetTheRest;
}

void describe(const Job& job, const CleanRun& found, Description& out) {
  const bool are_workers = (job.attempt.processes.front()->self.flags & format::kWorker) != 0;
  const char* finished =
      are_workers ? "nothing found; the job's workers ended well" : "nothing found; the job exited with status 0";
  out.summary = !found.complete ? "nothing found in what could be read, which is not the whole job"
                : found.lost_records
                    ? "nothing found, but the journal had no room for records that could show a failure"
                : found.end == End::kRunning  ? "nothing found so far; the job is still running"
                : found.end == End::kFinished ? finished
                                              : "nothing found up to the last records; the job's end was not observed";
  if (const std::string wait = long_wait_phrase(job); !wait.empty())
    out.summary = "nothing has failed yet, but " + wait;
  if (found.end == End::kNotObserved)
    out.next = "see the job's exit status, or report on its own folder, on its node, once it has ended";
  if (found.lost_records) out.next = "read the job's own output for errors";
  if (!found.complete) out.next = kGetTheRest;
}

void describe(const Job& job, const UnexplainedEnd& found, Description& out) {
  const Attempt& attempt = job.attempt;
  out.next = attempt.missing_ranks.empty() ? "read the job's own output for its first error"
                                           : fmt::format("get the dossier or the log of {} and report again",
                                                         ranks_phrase(attempt.missing_ranks));
  if (found.alike.empty()) return;
  const Process& first = *found.alike.front().process;
  out.summary = fmt::format(
      "{} {}, and no CUDA or NCCL call explains it",
      attempt.processes.size() == 1 && attempt.ranks_expected == 1 ? "the process" : ranks_phrase(found.alike),
      is_gone(end_of(first)) ? end_phrase(first) : "recorded an incident");
}

}  // namespace ncclguard::report
