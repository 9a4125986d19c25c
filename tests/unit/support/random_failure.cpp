// How a random job ends.
#include <fmt/ranges.h>

#include <csignal>
#include <utility>

#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "support/random_job.h"

namespace ncclguard::testing {
namespace {

using dossier::kSecond;
using format::IncidentKind;
using vendor::kContainedError, vendor::kEccUncorrectable, vendor::kIllegalAddress, vendor::kLaunchFailed;
using vendor::kRemoteError;

constexpr int kNvlinkError = 220;
constexpr std::string_view kPeerClosed = "socketProgress: Connection closed by remote peer";

void catch_signal(format::Process& self, int signal, format::Nanos time) {
  if (signal == SIGTERM) {
    self.asked_to_end = time;
  } else {
    self.signaled = time;
    self.signal = signal;
  }
}

}  // namespace

void RandomJob::end_well() {
  if (dice_.one_in(6)) {
    note("worked past SIGUSR1");
    for (const int rank : running()) {
      catch_signal(job_.journal(rank).self, SIGUSR1, plan_.start + kSecond);
      job_.journal(rank).self.rounds_after_signal = 100;
    }
  }
  pass(dice_.milliseconds(0, dice_.among({100, 5000, 300'000})));
  if (!plan_.is_restarted && dice_.one_in(3)) return note("still running");
  if (plan_.launcher == Launcher::kServer) stop_ranks(true);
  for (const int rank : running()) {
    pass(dice_.milliseconds(0, 300));
    job_.exit(rank, 0);
  }
}

// The culprit is only the slowest rank here. Python runs no handler while it waits for the GPU.
void RandomJob::preempt() {
  const int signal = dice_.among({SIGTERM, SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU});
  const bool caught = signal != SIGKILL && signal != SIGINT && dice_.one_in(2);
  const int status = dice_.among({0, 1, 128 + signal});
  note(caught ? fmt::format("signal {} caught, status {}", signal, status) : fmt::format("signal {}", signal));
  pass(dice_.milliseconds(0, 500));
  for (const int rank : running()) {
    if (rank % plan_.ranks_per_node == 0) pass(dice_.milliseconds(0, 20));
    if (caught) {
      catch_signal(job_.journal(rank).self, signal, job_.now());
    } else {
      signal == SIGKILL ? job_.kill(rank) : job_.die_by(rank, signal);
    }
  }
  if (!caught) return;
  pass(dice_.milliseconds(10, 5000));
  for (const int rank : running()) {
    if (job_.unfinished(rank) == 0) job_.exit(rank, status);
  }
  raise_victims_xids();
  end_faulted_ranks();
  if (dice_.one_in(2)) {
    note("peers' errors");
    for (const int rank : waiting()) job_.incident(rank, IncidentKind::kNcclError, kRemoteError, kPeerClosed);
    pass(dice_.milliseconds(100, 1000));
    for (const int rank : waiting()) job_.exit(rank, 1);
  }
  pass(30 * kSecond);
  job_.kill_all();
}

void RandomJob::stick(int rank, int code) {
  format::Context& context = job_.journal(rank).at<format::Context>(0);
  context.error = code;
  context.error_time = context.blind = job_.now();
  job_.incident(rank, IncidentKind::kFault, code);
}

void RandomJob::launch_fault() {
  JournalBuilder& journal = job_.journal(plan_.culprit);
  if (dice_.one_in(4)) {
    note("streams overflow");
    job_.launch(plan_.culprit, "innocent", 23, false);
    journal.add(format::Stream{
        .id = 2, .context = 1, .flags = format::kOverflowStream | format::kNonBlockingStream, .submitted = 1});
    journal.add(format::Launch{.time = job_.now(), .ordinal = 1, .stream = 2, .name = journal.text(kFaultingKernel)});
    journal.coverage.untagged = 1;
    journal.coverage.overflowed |= bit(format::SectionKind::kStreams);
  } else {
    job_.launch(plan_.culprit, kFaultingKernel, 22, false);
  }
  pass(kMillisecond);
  record_xid(journal, 31, job_.now());
  stick(plan_.culprit, kIllegalAddress);
}

void RandomJob::break_gpu() {
  const auto [code, xid] = dice_.among<std::pair<int, int>>({{kEccUncorrectable, 48},
                                                             {kEccUncorrectable, 94},
                                                             {kEccUncorrectable, 95},
                                                             {kEccUncorrectable, 140},
                                                             {kContainedError, 94},
                                                             {kNvlinkError, 74},
                                                             {kLaunchFailed, 79},
                                                             {kLaunchFailed, 119},
                                                             {kIllegalAddress, 62},
                                                             {0, 79}});
  note(fmt::format("error {} and Xid {}", code, xid));
  JournalBuilder& journal = job_.journal(plan_.culprit);
  job_.launch(plan_.culprit, "gemm", 21, false);
  pass(kMillisecond);
  record_xid(journal, xid, job_.now());
  if (code == kEccUncorrectable || code == kContainedError) {
    const std::string gpu = dossier::gpu_uuid(journal.at<format::Context>(0));
    journal.fact(fmt::format("{}{}{}", format::fact::kGpu, gpu, format::fact::kEccUncorrected), "1", job_.now());
  }
  if (code != 0) stick(plan_.culprit, code);
}

void RandomJob::fail_on_host() {
  const int culprit = plan_.culprit;
  JournalBuilder& journal = job_.journal(culprit);
  const uint64_t work = format::work_count(journal.coverage);
  std::string_view message = "the sample is empty";
  if (plan_.cause == Cause::kOutOfMemory) {
    journal.add(format::OutOfMemory{.time = job_.now(), .work = work, .bytes = uint64_t{1} << 40});
    message = "CUDA out of memory. Tried to allocate 1024.00 GiB.";
  } else if (plan_.cause == Cause::kCudaError) {
    journal.add(format::CudaError{.time = job_.now(), .work = work, .code = 1, .call = journal.text("cuMemcpyAsync")});
    message = "CUDA error: invalid argument";
  }
  if (plan_.cause != Cause::kException && dice_.one_in(3)) {
    note("without Python");
    job_.incident(culprit, IncidentKind::kCudaError);
    return job_.exit(culprit, 1);
  }
  job_.raise(culprit, "RuntimeError", message);
  if (plan_.ranks > 1 && dice_.one_in(4)) return note("its clean-up hangs");
  pass(dice_.milliseconds(0, 2000));
  job_.exit(culprit, 1);
}

// Before any stall is recorded.
void RandomJob::cancel() {
  note("cancelled");
  pass(dice_.between(10, 100) * kSecond);
  job_.die_all_by(SIGTERM);
}

void RandomJob::wait_on_host() {
  pass(4 * kSecond);
  for (const int rank : running()) {
    const bool waits = rank != plan_.culprit;
    format::ThreadStack& stack = job_.main_thread_at(rank, waits ? 60 : 59);
    stack.since = job_.now();
    if (waits) stack.flags |= format::kWaitsForPeers;
  }
  for (int snapshots = dice_.between(1, 8); snapshots > 0; --snapshots) {
    pass(15 * kSecond);
    for (const int rank : running()) job_.journal(rank).at<format::ThreadStack>(0).time = job_.now();
  }
  if (dice_.one_in(2)) {
    note("cancelled");
    return job_.die_all_by(SIGTERM);
  }
  note("timed out");
  bool is_first = true;
  for (const int rank : running()) {
    if (rank == plan_.culprit || (!is_first && dice_.one_in(3))) continue;
    const bool timed_out = std::exchange(is_first, false) || dice_.one_in(2);
    job_.raise(rank, "RuntimeError",
               timed_out ? "[gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 60000ms"
                         : "[gloo/transport/tcp/pair.cc:544] Connection closed by peer");
    pass(dice_.milliseconds(0, 20));
    job_.exit(rank, 1);
  }
  pass(dice_.milliseconds(10, 100));
  job_.die_all_by(SIGTERM);
}

void RandomJob::strike() {
  const int culprit = plan_.culprit;
  if ((plan_.cause == Cause::kKill || plan_.cause == Cause::kCrash) && plan_.ranks > 1 && dice_.one_in(2)) {
    note("inside a collective");
    job_.call(culprit, planted_.group, planted_.call);
    pass(kMillisecond);
  }
  switch (plan_.cause) {
    case Cause::kKill:
      return job_.kill(culprit);
    case Cause::kErrorExit:
      return job_.exit(culprit, 1);
    case Cause::kException:
    case Cause::kOutOfMemory:
    case Cause::kCudaError:
      return fail_on_host();
    case Cause::kEarlyExit:
      return job_.exit(culprit, 0);
    case Cause::kCrash:
      job_.incident(culprit, IncidentKind::kSignal, SIGSEGV);
      return job_.die_by(culprit, SIGSEGV);
    case Cause::kFault:
      return launch_fault();
    case Cause::kBrokenGpu:
      return break_gpu();
    case Cause::kSkip:
      for (const int rank : running()) {
        if (job_.unfinished(rank) == 0) job_.exit(rank, 0);
      }
      return;
    default:
      return;
  }
}

// Healthy GPUs that were reading the memory of a lost peer over NVLink, within a node or across a rack.
void RandomJob::raise_victims_xids() {
  if (!dice_.one_in(3)) return;
  const std::vector<int> xids = dice_.among<std::vector<int>>({{137, 94}, {94}, {145}, {145, 45}, {137}, {}});
  const bool rack = dice_.one_in(3);
  note(fmt::format("victims' Xids [{}]", fmt::join(xids, " ")));
  pass(dice_.milliseconds(1, 50));
  for (const int rank : waiting()) {
    if ((!rack && node(rank) != node(plan_.culprit)) || rank == plan_.culprit || dice_.one_in(4)) continue;
    for (const int xid : xids) record_xid(job_.journal(rank), xid, job_.now());
    stick(rank, kContainedError);
  }
}

// A sticky error ends a rank soon: its main thread raises it, or its watchdog aborts.
void RandomJob::end_faulted_ranks() {
  pass(dice_.milliseconds(10, 500));
  for (const int rank : running()) {
    if (job_.journal(rank).at<format::Context>(0).error == 0) continue;
    if (dice_.one_in(2)) {
      job_.exit(rank, 1);
      continue;
    }
    job_.incident(rank, IncidentKind::kAbort, 0, "watchdog thread terminated with exception: CUDA error").flags =
        format::kByWatchdog;
    job_.die_by(rank, SIGABRT);
  }
}

// As each rank's parent does, with SIGTERM.
void RandomJob::stop_ranks(bool on_all_nodes) {
  const bool by_rank_0 = plan_.launcher == Launcher::kServer;
  std::vector<uint32_t> stopped;
  for (const int rank : running()) {
    if ((by_rank_0 && rank == 0) || (!on_all_nodes && node(rank) != node(plan_.culprit))) continue;
    format::Process& self = job_.journal(rank).self;
    self.signal_sender = self.parent_pid;
    stopped.push_back(self.pid);
    job_.die_by(rank, SIGTERM);
  }
  JournalBuilder& server = job_.journal(0);
  if (by_rank_0) server.self.dismissed = server.text(fmt::format("{}", fmt::join(stopped, " ")));
}

// The ranks that are left wait, until they time out or somebody ends them.
void RandomJob::hang() {
  for (const int rank : waiting()) job_.inside(rank, "cuStreamSynchronize");
  if (plan_.cause == Cause::kStall && dice_.one_in(3)) return cancel();
  pass(120 * kSecond);
  for (const int rank : running()) {
    const format::Stream& stream = job_.journal(rank).at<format::Stream>(0);
    if (stream.finished < stream.submitted || plan_.cause == Cause::kStaleId) job_.incident(rank, IncidentKind::kStall);
  }
  if (!plan_.is_restarted && dice_.one_in(3)) return note("still hangs");
  pass(dice_.between(0, 480) * kSecond);
  if (dice_.one_in(2)) {
    note("hung until killed");
    return job_.kill_all();
  }
  note("hung until a time-out or SIGTERM");
  for (const int rank : waiting()) {
    if (dice_.one_in(2)) job_.give_up(rank, "Watchdog caught collective operation timeout");
  }
  pass(kSecond / 10);
  job_.die_all_by(SIGTERM);
}

void RandomJob::fail() {
  pass(dice_.milliseconds(0, 3000));
  strike();
  const bool still_holds_memory = plan_.cause <= Cause::kCudaError && job_.running(plan_.culprit);
  if (plan_.cause >= Cause::kKill && plan_.cause <= Cause::kBrokenGpu && !still_holds_memory) raise_victims_xids();
  end_faulted_ranks();
  const bool lost = !job_.running(plan_.culprit) && plan_.cause != Cause::kSkip;
  if (lost && dice_.one_in(2)) {
    note("peers' errors");
    for (const int rank : waiting()) {
      if (dice_.one_in(2)) job_.incident(rank, IncidentKind::kNcclError, kRemoteError, kPeerClosed);
    }
  }
  const bool watches = plan_.launcher != Launcher::kSrun && (plan_.launcher != Launcher::kServer || job_.running(0));
  if (lost && watches && plan_.cause != Cause::kEarlyExit && !dice_.one_in(4)) {
    note("stopped by the launcher");
    pass(dice_.milliseconds(1, 100));
    stop_ranks(false);
    pass(dice_.milliseconds(100, 5000));
    if (plan_.launcher == Launcher::kServer) job_.exit(0, 1);
    if (plan_.is_restarted) stop_ranks(true);
  }
  if (!running().empty()) hang();
}

}  // namespace ncclguard::testing
