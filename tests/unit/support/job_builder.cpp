#include "support/job_builder.h"

#include <algorithm>
#include <csignal>
#include <numeric>

#include "symbols/symbolizer.h"

namespace ncclguard::testing {
namespace {

using dossier::kSecond;
using format::Collective;
using format::Operation;
using format::Stream;

constexpr format::Nanos kStepTime = kSecond / 100;
constexpr format::Nanos kLifeSignEvery = kSecond / 10;
constexpr uint64_t kFirstId = 0x1000;
constexpr uint64_t kHashPrime = 0x100'0000'01b3;

bool is_transfer(Operation operation) { return operation == Operation::kSend || operation == Operation::kRecv; }

}  // namespace

std::string Judged::said() const {
  std::string text = verdict().summary;
  for (const report::Line& line : verdict().lines) text += "\n" + line.label + ": " + line.text;
  return text;
}

symbols::Symbolizer& shared_symbolizer() {
  static symbols::Symbolizer symbolizer;
  return symbolizer;
}

Judged judge(std::vector<dossier::Process> processes, std::span<const diagnosis::Rule> rules) {
  for (const dossier::Process& process : processes) offer_as_seed(process.live ? "1" : "0");
  offer_as_seed("\n");
  Judged judged{std::move(processes)};
  judged.attempts = dossier::form_attempts(judged.processes);
  judged.diagnosis = diagnosis::diagnose({judged.attempts.back(), shared_symbolizer()}, rules);
  judged.description = report::describe_verdict(judged.diagnosis);
  return judged;
}

JobBuilder::JobBuilder(int ranks, int ranks_per_node) {
  for (int rank = 0; rank < ranks; ++rank) {
    JournalBuilder& own = ranks_.emplace_back(Rank{JournalBuilder(rank, ranks)}).journal;
    own.self.node = own.text("node-" + std::to_string(rank / ranks_per_node));
    own.add(format::Context{.id = 1, .device = rank % ranks_per_node, .uuid = {1, static_cast<uint8_t>(rank)}});
    own.add(Stream{.id = 1, .context = 1, .flags = format::kDefaultStream});
  }
  std::vector<int> all(ranks_.size());
  std::iota(all.begin(), all.end(), 0);
  group(all);
}

int JobBuilder::group(const std::vector<int>& ranks) {
  const int handle = static_cast<int>(groups_.size());
  for (size_t place = 0; place < ranks.size(); ++place) {
    Rank& own = ranks_.at(ranks[place]);
    const size_t index = own.comms.size();
    own.comms[handle] = index;
    own.journal.add(format::Communicator{.serial = static_cast<uint32_t>(index + 1),
                                         .state = format::CommunicatorState::kReady,
                                         .id = kFirstId + handle,
                                         .rank = static_cast<int32_t>(place),
                                         .size = static_cast<int32_t>(ranks.size()),
                                         .context = 1,
                                         .nccl_version = 22809,
                                         .created = now_});
  }
  groups_.push_back(ranks);
  return handle;
}

format::Communicator& JobBuilder::comm(int rank, int group) {
  return journal(rank).at<format::Communicator>(ranks_.at(rank).comms.at(group));
}

format::Site JobBuilder::site(int rank, int line) {
  format::Site& known = ranks_.at(rank).sites[line];
  if (known == 0) known = journal(rank).site("train.py", line, "step");
  return known;
}

void JobBuilder::call(int rank, int group, const Call& call) {
  Rank& own = ranks_.at(rank);
  format::Communicator& communicator = comm(rank, group);
  const bool transfer = is_transfer(call.operation);
  const uint64_t number = transfer ? ++own.transfers[{group, call.operation, call.peer}] : ++communicator.collectives;
  for (const int64_t part :
       std::initializer_list<int64_t>{static_cast<int64_t>(call.operation), static_cast<int64_t>(call.count),
                                      call.datatype, call.reduction, call.peer}) {
    if (!transfer) communicator.hash = (communicator.hash ^ static_cast<uint64_t>(part + 2)) * kHashPrime;
  }
  Stream& stream = own.journal.at<Stream>(0);
  if (stream.finished == stream.submitted) stream.moved = now_;
  own.journal.add(Collective{.time = now_,
                             .group = own.calls + 1,
                             .number = number,
                             .hash = transfer ? 0 : communicator.hash,
                             .count = call.count,
                             .communicator = communicator.serial,
                             .datatype = call.datatype,
                             .reduction = call.reduction,
                             .peer = call.peer,
                             .site = site(rank, call.line),
                             .stream = 1,
                             .ordinal = stream.tagged = ++stream.submitted,
                             .digest = call.digest,
                             .operation = call.operation,
                             .state = format::CollectiveState::kLaunched,
                             .element_bytes = sizeof(float),
                             .flags = call.flags,
                             .checks = call.checks});
  own.pending.push_back({own.calls++, group});
  ++own.journal.coverage.collectives;
}

void JobBuilder::step(int group, const Call& call, const std::set<int>& except) {
  for (const int rank : members(group)) {
    if (running(rank) && !except.contains(rank)) this->call(rank, group, call);
  }
  settle();
}

// The ranks of this one's oldest unfinished call, if it is the oldest on all of them.
std::vector<int> JobBuilder::parties(int rank) {
  const auto head = [this](int each) -> const Collective& {
    return journal(each).at<Collective>(ranks_[each].pending.front().index);
  };
  if (!running(rank) || unfinished(rank) == 0) return {};
  const int group = ranks_[rank].pending.front().group;
  const bool transfer = is_transfer(head(rank).operation);
  const std::vector<int> needed = transfer ? std::vector{rank, members(group).at(head(rank).peer)} : members(group);
  const bool all_there = std::all_of(needed.begin(), needed.end(), [&](int each) {
    if (!running(each) || unfinished(each) == 0 || ranks_[each].pending.front().group != group) return false;
    if (journal(each).at<Stream>(0).finished + 1 != head(each).ordinal) return false;
    if (!transfer || each == rank) return is_transfer(head(each).operation) == transfer;
    return is_transfer(head(each).operation) && head(each).operation != head(rank).operation &&
           members(group).at(head(each).peer) == rank;
  });
  return all_there ? needed : std::vector<int>();
}

void JobBuilder::complete(int rank) {
  Rank& own = ranks_.at(rank);
  Collective& call = own.journal.at<Collective>(own.pending.front().index);
  own.pending.pop_front();
  Stream& stream = own.journal.at<Stream>(0);
  stream.finished = call.ordinal;
  call.checked = stream.moved = stream.polled = now_;
}

bool JobBuilder::settle() {
  bool any = false;
  for (bool moved = true; moved; any |= moved) {
    moved = false;
    pass(kStepTime);
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      for (const int party : parties(rank)) {
        complete(party);
        moved = true;
      }
    }
  }
  return any;
}

void JobBuilder::pass(format::Nanos time) {
  now_ += time;
  for (Rank& each : ranks_) {
    if (!each.running) continue;
    each.journal.self.alive = now_ - now_ % kLifeSignEvery;
    Stream& stream = each.journal.at<Stream>(0);
    if (stream.finished < stream.submitted) stream.polled = now_;
  }
}

format::Launch& JobBuilder::launch(int rank, std::string_view kernel, int line, bool finishes) {
  JournalBuilder& own = journal(rank);
  Stream& stream = own.at<Stream>(0);
  format::Launch& launch = own.add(format::Launch{.time = now_,
                                                  .ordinal = stream.tagged = ++stream.submitted,
                                                  .stream = 1,
                                                  .name = own.text(kernel),
                                                  .site = site(rank, line),
                                                  .flags = format::kTagged});
  ++own.coverage.kernels;
  if (stream.finished + 1 != launch.ordinal) return launch;
  stream.moved = now_;
  if (finishes) {
    stream.finished = launch.ordinal;
  } else {
    stream.held = launch;
  }
  return launch;
}

format::Incident& JobBuilder::incident(int rank, format::IncidentKind kind, int code, std::string_view message) {
  return journal(rank).add(format::Incident{.time = now_,
                                            .kind = kind,
                                            .code = code,
                                            .tid = 1,
                                            .thread_name = "python",
                                            .message = message.empty() ? 0 : journal(rank).text(message),
                                            .context = 1});
}

void JobBuilder::fault(int rank, int code) {
  pass(kStepTime);
  format::Context& context = journal(rank).at<format::Context>(0);
  context.error = code;
  context.error_time = context.blind = now_;
  incident(rank, format::IncidentKind::kFault, code);
}

void JobBuilder::raise(int rank, std::string_view type, std::string_view message, int line) {
  JournalBuilder& own = journal(rank);
  record_the_host(rank);
  own.add(format::Exception{.time = now_,
                            .type = own.text(type),
                            .message = own.text(message),
                            .site = site(rank, line),
                            .flags = format::kFatal | format::kUncaught});
  incident(rank, format::IncidentKind::kException, 0, message).call = own.text(type);
}

format::ThreadStack& JobBuilder::main_thread_at(int rank, int line) {
  return journal(rank).add(
      format::ThreadStack{.time = now_, .tid = 1, .flags = format::kMainThread, .site = site(rank, line)});
}

void JobBuilder::inside(int rank, std::string_view call) {
  journal(rank).add(format::Thread{.tid = 1, .call = journal(rank).text(call), .entered = now_});
}

void JobBuilder::stall() {
  pass(120 * kSecond);
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Stream& stream = journal(rank).at<Stream>(0);
    if (running(rank) && stream.finished < stream.submitted) incident(rank, format::IncidentKind::kStall);
  }
}

void JobBuilder::give_up(int rank, std::string_view message) {
  for (const auto& [group, index] : ranks_.at(rank).comms) {
    comm(rank, group).state = format::CommunicatorState::kAborted;
    comm(rank, group).ended = now_;
  }
  while (unfinished(rank) != 0) {
    journal(rank).at<Collective>(ranks_[rank].pending.front().index).digest += rank + 1;  // it returns half done
    complete(rank);
  }
  incident(rank, format::IncidentKind::kAbort, 0, message);
  die_by(rank, SIGABRT);
}

void JobBuilder::finish(int rank, format::Ending ending, int status) {
  format::Process& self = journal(rank).self;
  self.ending = ending;
  self.status = status;
  self.ended = now_;
  kill(rank);
}

void JobBuilder::die_all_by(int signal) {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (running(rank)) die_by(rank, signal);
  }
}

void JobBuilder::exit_all() {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (running(rank)) exit(rank, 0);
  }
}

void JobBuilder::kill_all() {
  for (Rank& each : ranks_) each.running = false;
}

std::vector<dossier::Process> JobBuilder::load(const std::set<int>& missing) const {
  std::vector<dossier::Process> processes;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (missing.contains(rank)) continue;
    processes.push_back(ranks_[rank].journal.load());
    if (running(rank)) processes.back().mark_live();
  }
  return processes;
}

}  // namespace ncclguard::testing
