// Ranks that are late or make no progress.
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

std::string note_stuck_work(const Job& job, const Process& process, const Launch& work, Description& out) {
  const std::string_view name = process.text(work.name);
  const std::string site = site_line(job, process, work.site);
  out.stream = stream_label(process, work.stream);
  if (work.kind == LaunchKind::kKernel) {
    out.line("kernel",
             fmt::format("{} on {} has not finished; launched at {}", symbols::short_name(name), out.stream, site));
    return fmt::format("its kernel {} does not finish", symbols::short_name(name));
  }
  const auto [address, value] = work.awaited;
  out.line("wait", fmt::format("{} on {}{} has not ended; called at {}", name, out.stream,
                               address == 0 ? "" : fmt::format(" for the value {} at {:#x}", value, address), site));
  out.next = address != 0 ? "find who should have written that value; what is queued behind cannot start"
                          : "find what that call waits for; what is queued behind cannot start";
  return fmt::format("its stream is stuck in {}", name);
}

void note_open_call(const Job& job, const Process& process, const format::Thread& thread, std::string_view call,
                    Description& out) {
  out.line("in call",
           fmt::format("{} for {}, called at {}", call, duration_phrase(process.last_seen() - thread.entered),
                       site_line(job, process, thread.site)));
}

// Returns how the summary says it.
std::string note_standstill(const Job& job, const Standstill& at, Description& out) {
  const Process& process = *at.process;
  std::string phrase = "it is outside CUDA and NCCL";
  if (at.stack != nullptr) {
    const std::string_view wait = process.text(at.stack->wait);
    out.line("waits at", site_line(job, process, at.stack->site) + (wait.empty() ? "" : fmt::format(" ({})", wait)));
    out.line("inside", inside_line(job, process, at.stack->site));
    if (at.site) phrase = "its main thread is at " + site_phrase(at.site);
  }
  if (at.thread != nullptr) {
    std::string call(process.text(at.thread->call));
    out.add({{"inside", call}});
    if (call.starts_with("nccl")) call += fmt::format(" (NCCL {})", or_not_observed(nccl_version(process)));
    note_open_call(job, process, *at.thread, call, out);
    phrase = "it is inside " + call;
  }
  if (at.work != nullptr) phrase = note_stuck_work(job, process, *at.work, out);
  if (at.stack == nullptr && at.thread == nullptr && at.work == nullptr) out.line("waits at", "not observed");
  note_last_exception(job, process, out);
  note_last_collective(job, process, out);
  note_failed_allocation(job, place_of(job.attempt, process), process.last_seen(), out);
  if (is_gone(end_of(process)) || process.self.ending == format::Ending::kExiting)
    out.line("then", "it " + end_phrase(process));
  return phrase;
}

}  // namespace

void describe(const Job& job, const Stall& found, Description& out) {
  const Party& first = found.first;
  if (found.where.size() > 1) out.line("shown", rank_phrase(first.rank));
  out.next = "find what it waits for there; `ncclguard dump` shows all its threads";
  out.summary = note_standstill(job, found.at, out);
  if (found.frozen) {
    out.summary = "the whole process stands still, as after SIGSTOP or under a debugger";
    out.next = "look at its state with ps; SIGCONT lets a stopped process go on";
  } else if (found.wait != nullptr) {
    const std::string how_far =
        first.comm == nullptr
            ? "never joined the communicator"
            : (first.reach == Reach::kNotCalled ? "has not called " : "has not started ") + awaited_call(*found.wait);
    out.summary =
        fmt::format("{} {}; {}", found.where.size() == 1 ? "it" : rank_phrase(first.rank), how_far, out.summary);
    const Party& waiter = found.wait->waiters.front();
    const Nanos since = std::max(waiter.since(), last_progress(*waiter.process));
    out.line("awaited", fmt::format("{} had waited {} for it, from {}", ranks_phrase(found.wait->waiters),
                                    duration_phrase(stop_time(*waiter.process) - since),
                                    site_line(job, *waiter.process, waiter.site())));
  }
}

void describe(const Job& job, const HostWait& found, Description& out) {
  const Process& waiter = *found.waiters.front().process;
  const format::Exception* time_out = fatal_exception(waiter);
  const Nanos until = time_out != nullptr ? time_out->time : stop_time(waiter);
  const std::string waited =
      fmt::format("{} {} on the host, {} after {} last GPU work", ranks_phrase(found.waiters),
                  time_out != nullptr ? "timed out" : "still waited", duration_phrase(until - last_progress(waiter)),
                  found.waiters.size() == 1 ? "its" : "their");
  if (!found.where.empty()) describe(job, static_cast<const Stall&>(found), out);
  out.line("awaited",
           fmt::format("{}, at {}", waited,
                       site_line(job, waiter, time_out != nullptr ? time_out->site : standing_site(waiter))));
  if (time_out != nullptr) out.line("time-out", first_line(waiter.text(time_out->message)));
  if (!found.where.empty()) {
    out.summary = fmt::format("{} did not come to where {} waited on the host; {}",
                              found.where.size() == 1 ? "it" : "they", ranks_phrase(found.waiters), out.summary);
    return;
  }
  const std::vector<int>& missing = job.attempt.missing_ranks;
  out.summary = waited + (found.absent.empty() && missing.empty() ? ", and every rank was waiting"
                                                                  : ", for a rank that is not known");
  out.next = !missing.empty()
                 ? fmt::format("find whether {} started, and get its dossier or log", ranks_phrase(missing))
             : found.absent.empty() ? "check that all ranks make the same calls there, and can reach each other"
                                    : "`ncclguard dump` shows where each rank's threads stand";
  for (const int rank : missing.empty() ? ranks_of(found.absent) : missing) {
    if (out.candidates.size() < kMaxSuspects)
      out.candidates.push_back(
          {rank, rank_phrase(rank), missing.empty() ? "it was not waiting" : "nothing is known of it"});
  }
}

void describe(const Job& job, const HeldTeardown& found, Description& out) {
  const Process& process = *found.where.front().process;
  const std::string_view call = process.text(found.thread->call);
  out.summary = fmt::format("{} does not return while graph {} holds the communicator", call, found.graph->id);
  out.line("graph",
           fmt::format("graph {}, captured at {}", found.graph->id, site_line(job, process, found.graph->site)));
  note_open_call(job, process, *found.thread, call, out);
  out.add({{"inside", call}, {"graph.id", found.graph->id}});
  out.next =
      "free every graph that captured a collective before destroying the process group: in PyTorch, graph.reset()";
}

void describe(const Job& job, const LatePeer& found, Description& out) {
  const Process& victim = *found.waiting.process;
  const std::string kernel = symbols::short_name(found.waiting.name);
  const std::string who = rank_phrase(job.attempt.rank_of(victim));
  const bool in_graph = found.waiting.launch.kind == LaunchKind::kGraph;
  out.line("waited", fmt::format("{} in {}, {} at {}", who, kernel, in_graph ? "in a graph, captured" : "launched",
                                 site_line(job, victim, found.waiting.site)));
  if (!found.where.empty()) {
    describe(job, static_cast<const Stall&>(found), out);
    out.summary = fmt::format("it had not launched {}, in which its peers waited for it; {}", kernel, out.summary);
    return;
  }
  out.summary = fmt::format("{} trapped on {}, as a kernel does that gives up waiting for a peer", kernel, who);
  out.next = "if this kernel waits for other ranks, look at the one that was late; if not, the trap is its own";
  for (const Party& it : found.late)
    out.candidates.push_back({it.rank, rank_phrase(it.rank), "it had not launched that kernel"});
}

void describe(const Job& job, const LateArrival& found, Description& out) {
  const Place& first = found.late.front();
  out.summary = fmt::format("{} called {} only {} after {} had timed out",
                            found.late.size() == 1 && !found.held_up ? "it" : rank_phrase(first.rank),
                            collective_name(*found.call), duration_phrase(found.lateness),
                            rank_phrase(job.attempt.rank_of(*found.timed_out)));
  note_site(job, *first.process, "waited at", found.stack != nullptr ? found.stack->site : 0, out);
  out.line("late call", site_line(job, *first.process, found.call->site));
  out.next = found.held_up ? "find which rank came last to the call that the late rank waited at"
                           : "find what kept it so long; if that work is meant to take this long, raise the time-out";
  for (const Process* process : job.attempt.processes) {
    if (!found.held_up || process == found.timed_out || out.candidates.size() == kMaxSuspects) continue;
    const int rank = job.attempt.rank_of(*process);
    const bool late = ranges::count(found.late, process, &Place::process) != 0;
    out.candidates.push_back(
        {rank, rank_phrase(rank),
         late ? "it was late, but had been waiting outside NCCL" : "it may have held up the late rank"});
  }
}

void describe(const Job& job, const UnexplainedWait& found, Description& out) {
  out.next = "`ncclguard dump` shows where each rank's threads and streams stand";
  if (found.wait == nullptr) {
    out.summary = fmt::format("{} makes no progress, perhaps for want of a peer: {}",
                              rank_phrase(job.attempt.rank_of(*found.at.process)), note_standstill(job, found.at, out));
    return;
  }
  const Wait& wait = *found.wait;
  note_site(job, *wait.waiters.front().process, "called", wait.waiters.front().site(), out);
  if (wait.unseen.empty() && wait.absent.empty()) {
    out.summary = fmt::format("all {} entered {} alike, and it did not finish", counted(wait.group->size, "rank"),
                              wait_name(wait));
    out.next =
        "suspect the network or NCCL itself: run `ncclguard doctor` on the nodes, and the job with NCCL_DEBUG=INFO";
    return;
  }
  const bool unseen = !wait.unseen.empty();
  std::vector<int> ranks = unseen ? unseen_ranks(job.attempt, wait) : ranks_of(wait.absent);
  out.summary = fmt::format("{} did not finish, and {} {}", wait_name(wait), ranks_phrase(ranks),
                            unseen ? "may never have reached it" : "had not reached it");
  if (unseen) out.next = fmt::format("get the dossier or the log of {} and report again", ranks_phrase(ranks));
  const char* reason = unseen ? "nothing recent is known of it; a missing or old file does not show that it died"
                              : "it had not arrived, but may itself have been held up";
  ranks.resize(std::min(ranks.size(), kMaxSuspects));
  for (const int rank : ranks) out.candidates.push_back({rank, rank_phrase(rank), reason});
}

}  // namespace ncclguard::report
