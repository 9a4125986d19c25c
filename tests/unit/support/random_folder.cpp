#include "support/random_folder.h"

#include <fmt/ranges.h>

#include <csignal>
#include <map>

#include "dossier/lost_peers.h"

namespace ncclguard::testing {
namespace {

using dossier::kSecond;
using format::Ending;

constexpr format::Nanos kTick = kSecond / 100;
constexpr uint32_t kInit = 1;

// A process of the cluster, watched or not.
struct Task {
  int node = 0;
  uint32_t pid = kInit;
  uint32_t parent = 0;
  format::Nanos started = kTick;
  std::string ancestors;
};

struct Job {
  JobPlan plan;
  std::string label;
  bool under_run = false;         // started by `ncclguard run`, and not with a plain LD_PRELOAD
  std::map<int, Task> launchers;  // by node
};

class FolderBuilder {
 public:
  explicit FolderBuilder(uint64_t seed) : dice_(seed) {}

  RandomFolder build() {
    Job job = new_job(kSecond);
    const bool may_restart = job.plan.launcher == Launcher::kTorchrun || job.plan.launcher == Launcher::kSrun;
    const int restarts = may_restart && dice_.one_in(4) ? dice_.between(1, 2) : 0;
    for (int restart = 0; restart < restarts; ++restart) {
      job.plan.is_restarted = true;
      job.plan.cause = dice_.among(
          {Cause::kKill, Cause::kErrorExit, Cause::kException, Cause::kCrash, Cause::kFault, Cause::kStall});
      job.plan.start = play(job, restart) + dice_.milliseconds(1000, 20'000);
      if (job.plan.launcher == Launcher::kSrun) job.launchers.clear();  // a requeue
    }
    const format::Nanos start = job.plan.start;
    if (dice_.one_in(4)) copied_at_ = start + 3 * kSecond + dice_.milliseconds(0, dice_.among({1000, 5000, 200'000}));
    job.plan.is_restarted = false;
    job.plan.cause = restarts > 0 && dice_.one_in(4) ? Cause::kStaleId : random_cause(job.plan);
    play(job, restarts);
    for (int neighbours = dice_.among({0, 0, 0, 0, 1, 1, 2}); neighbours > 0; --neighbours) {
      ++jobs_;
      Job other = new_job(dice_.among<format::Nanos>({kSecond, start}) + dice_.milliseconds(0, 900));
      if (dice_.one_in(2)) other.plan = twin_of(job.plan, other.plan.start);
      other.plan.cause = random_cause(other.plan);
      play(other, 0);
    }
    shuffle();
    folder_.read.attempts = dossier::form_attempts(folder_.read.processes);
    dossier::infer_kills(folder_.read);
    return std::move(folder_);
  }

 private:
  static JobPlan twin_of(const JobPlan& plan, format::Nanos start) {
    return {.launcher = plan.launcher, .ranks = plan.ranks, .ranks_per_node = plan.ranks_per_node, .start = start};
  }

  Job new_job(format::Nanos start) {
    JobPlan plan{.start = start};
    plan.launcher = dice_.among({Launcher::kNone, Launcher::kSpawn, Launcher::kServer, Launcher::kSrun, Launcher::kSrun,
                                 Launcher::kTorchrun, Launcher::kTorchrun, Launcher::kTorchrun});
    const bool has_nodes = plan.launcher == Launcher::kTorchrun || plan.launcher == Launcher::kSrun;
    if (plan.launcher != Launcher::kNone) plan.ranks = dice_.between(2, has_nodes && dice_.one_in(16) ? 64 : 8);
    plan.ranks_per_node = has_nodes ? 1 << dice_.between(0, 3) : 8;
    return {plan, dice_.one_in(2) ? fmt::format("job-{}", jobs_) : "", dice_.one_in(2)};
  }

  Cause random_cause(const JobPlan& plan) {
    if (dice_.one_in(5)) return Cause::kHealthy;
    if (plan.ranks == 1)
      return dice_.among({Cause::kPreemption, Cause::kException, Cause::kOutOfMemory, Cause::kCudaError, Cause::kCrash,
                          Cause::kFault, Cause::kBrokenGpu});
    return static_cast<Cause>(dice_.between(static_cast<int>(Cause::kMismatch), static_cast<int>(Cause::kBrokenGpu)));
  }

  Task start(const Task& parent, format::Nanos time) {
    return {
        parent.node, last_pid_ += dice_.between(1, 9), parent.pid, time,
        fmt::format("{}:{}{}{}", parent.pid, parent.started / kTick, parent.parent != 0 ? " " : "", parent.ancestors)};
  }

  // Jobs under `ncclguard run` are started from one shell on each node, and each of the others from its own.
  Task& launcher_of(Job& job, int node) {
    if (!shells_.contains(node)) {
      shells_[node] = start({.node = node}, kTick);
      skews_[node] = dice_.one_in(3) ? dice_.milliseconds(-3'600'000, 3'600'000) : dice_.milliseconds(-5, 5);
    }
    if (!job.launchers.contains(node)) {
      const bool has_own = job.plan.launcher != Launcher::kNone && job.plan.launcher != Launcher::kServer;
      const Task shell = job.under_run ? shells_[node] : start({.node = node}, kTick);
      job.launchers[node] = has_own ? start(shell, job.plan.start - kSecond / 2) : shell;
    }
    return job.launchers[node];
  }

  void identify(JournalBuilder& journal, const Task& task, const Job& job) {
    format::Process& self = journal.self;
    self.pid = task.pid;
    self.parent_pid = task.parent;
    self.start_ticks = task.started / kTick;
    self.started = self.alive = task.started;
    self.wall_offset_ns += skews_.at(task.node);
    self.node = journal.text(fmt::format("node-{}", task.node));
    self.boot_id = journal.text(fmt::format("boot-{}", task.node));
    self.ancestors = journal.text(task.ancestors);
    self.program = journal.text("/usr/bin/python3");
    if (job.under_run) self.runs = journal.text(fmt::format("{}:1:boot-{}", 100 + jobs_, task.node));
    if (!job.label.empty()) self.job = journal.text(job.label);
  }

  std::vector<Task> start_ranks(Job& job, JobBuilder& builder, int restart) {
    const JobPlan& plan = job.plan;
    const bool gives_ranks = plan.launcher == Launcher::kTorchrun || plan.launcher == Launcher::kSrun;
    const bool has_ranks = gives_ranks || (plan.launcher != Launcher::kNone && dice_.one_in(2));
    std::vector<Task> tasks;
    for (int rank = 0; rank < plan.ranks; ++rank) {
      const bool served = plan.launcher == Launcher::kServer && rank > 0;
      const Task parent = served ? tasks[0] : launcher_of(job, rank / plan.ranks_per_node);
      tasks.push_back(start(parent, plan.start + (served || gives_ranks ? dice_.milliseconds(10, 90) : 0)));
      JournalBuilder& journal = builder.journal(rank);
      identify(journal, tasks.back(), job);
      format::Context& gpu = journal.at<format::Context>(0);
      gpu.uuid[1] = static_cast<uint8_t>(parent.node);
      gpu.uuid[2] = static_cast<uint8_t>(gpu.device);
      if (served || plan.launcher == Launcher::kSpawn) journal.self.flags |= format::kWorker;
      if (!has_ranks) journal.self.rank = journal.self.world_size = -1;
      if (gives_ranks) journal.self.local_rank = gpu.device;
      if (plan.launcher == Launcher::kTorchrun || restart > 0) journal.self.restart_count = restart;
    }
    return tasks;
  }

  // Returns when it ended.
  format::Nanos play(Job& job, int restart) {
    JobPlan& plan = job.plan;
    if (plan.launcher == Launcher::kSrun && job.label.empty()) job.label = fmt::format("{}", 8800 + jobs_);
    plan.culprit = dice_.between(plan.cause == Cause::kStaleId ? 1 : 0, plan.ranks - 1);  // rank 0 makes the id
    plan.previous_world_id = std::exchange(plan.world_id, dice_.id());
    plan.copied_at = copied_at_;
    JobBuilder builder(plan.ranks, plan.ranks_per_node);
    const std::vector<Task> tasks = start_ranks(job, builder, restart);
    RandomJob played(dice_, plan, std::move(builder));
    folder_.attempts.push_back({plan, jobs_, !copied_at_ && !played.lost_records(), played.story()});
    if (job.label.empty()) note("no label");
    if (job.under_run) note("under run");
    if (copied_at_) note("copied");
    std::vector<RankFile> files = played.take_files();
    const std::set<int> missing = missing_ranks(plan);
    for (int count = dice_.among({0, 0, 0, 1, 2}); count > 0; --count) {
      const int rank = dice_.between(0, plan.ranks - 1);
      // Where no communicator was formed, only a rank's own file tells it from a helper that inherited its variables.
      if (plan.cause != Cause::kStaleId || !missing.contains(rank)) add_helper(job, tasks[rank], files[rank]);
    }
    if (dice_.one_in(5)) add_neighbours_xids(files[dice_.one_in(2) ? plan.culprit : dice_.between(0, plan.ranks - 1)]);
    for (int rank = 0; rank < plan.ranks; ++rank) {
      if (!missing.contains(rank)) keep(files[rank], rank);
    }
    return played.end();
  }

  std::set<int> missing_ranks(const JobPlan& plan) {
    if (plan.ranks == 1 || !dice_.one_in(6)) return {};
    std::set<int> missing{dice_.one_in(2) ? plan.culprit : dice_.between(0, plan.ranks - 1)};
    for (int more = dice_.between(0, plan.ranks - 2); more > 0; --more)
      missing.insert(dice_.between(0, plan.ranks - 1));
    // Only the server's own file tells its orderly shutdown from its death.
    if (plan.launcher == Launcher::kServer && plan.cause <= Cause::kMismatch) missing.erase(0);
    if (missing.empty()) return {};
    folder_.attempts.back().is_whole = false;
    note(fmt::format("without ranks {}", fmt::join(missing, " ")));
    return missing;
  }

  // Every process on a GPU sees the Xids of the others.
  void add_neighbours_xids(RankFile& file) {
    const format::Process& self = file.journal.self;
    const format::Nanos fault = file.journal.at<format::Context>(0).error_time;
    const format::Nanos last = fault != 0 ? fault : self.alive;
    const format::Nanos time = last - std::min<format::Nanos>(last - self.started, dice_.milliseconds(0, 40'000));
    const std::vector<int> xids = dice_.among<std::vector<int>>({{13}, {31}, {43}, {45}, {137, 94}, {145, 45}});
    for (const int xid : xids) record_xid(file.journal, xid, time);
    note(fmt::format("a neighbour's Xids [{}]", fmt::join(xids, " ")));
  }

  // Such as an evaluation, an autotuner or a pool's worker. Its parent goes on whatever becomes of it.
  void add_helper(const Job& job, const Task& task, RankFile& parent) {
    const format::Process& owner = parent.journal.self;
    const format::Nanos time = task.started + dice_.milliseconds(1, 500);
    const bool is_worker = dice_.one_in(3);
    const bool through_shell = !is_worker && dice_.one_in(2);
    RankFile helper{JournalBuilder(is_worker ? -1 : owner.rank, is_worker ? -1 : owner.world_size), false,
                    parent.copied};
    JournalBuilder& journal = helper.journal;
    format::Process& self = journal.self;
    identify(journal, start(through_shell ? start(task, time) : task, time), job);
    self.flags = is_worker ? format::kWorker : 0;
    self.local_rank = is_worker ? -1 : owner.local_rank;
    self.restart_count = owner.restart_count;
    self.alive = time + dice_.milliseconds(100, 500);
    const auto end = [&](Ending ending, int status) {
      self.ending = ending;
      self.status = status;
      self.ended = self.alive;
    };
    const std::string_view way = dice_.among<std::string_view>({"exits", "aborts", "is stopped", "is killed", "stays"});
    note(fmt::format("a {} of rank {} {}",
                     is_worker       ? "worker"
                     : through_shell ? "shell's helper"
                                     : "helper",
                     owner.rank, way));
    if (way != "aborts") {
      const format::Context& gpu = parent.journal.at<format::Context>(0);
      std::copy_n(gpu.uuid, sizeof gpu.uuid, journal.add(format::Context{.id = 1, .device = gpu.device}).uuid);
      journal.coverage.kernels = 3;
    }
    if (way == "exits") end(Ending::kExited, 0);
    if (way == "aborts") {
      journal.add(format::Incident{.time = self.alive, .kind = format::IncidentKind::kAbort});
      end(Ending::kSignaled, SIGABRT);
    }
    if (way == "stays") {
      self.alive = std::max({self.alive, owner.alive, owner.ended});
      helper.running = parent.running;
    }
    // A parent that exits stops its helpers. One that dies takes them along, since they ask for a signal at its death.
    const bool is_stopped = way == "is stopped" || (way == "stays" && !parent.running);
    if (is_stopped) {
      end(Ending::kSignaled, SIGTERM);
      self.signal_sender = owner.pid;
    }
    if (way == "is killed" || way == "is stopped" || (is_stopped && owner.ending == Ending::kExited)) {
      const std::string before(parent.journal.load().text(owner.dismissed));
      parent.journal.self.dismissed =
          parent.journal.text(fmt::format("{}{}{}", before, before.empty() ? "" : " ", self.pid));
    }
    keep(helper, RandomFolder::kHelper);
  }

  // As the loader finds it: a copy that has no ending says nothing about its process now.
  void keep(const RankFile& file, int rank) {
    dossier::Process& process = folder_.read.processes.emplace_back(file.journal.load());
    if (file.running && !file.copied) process.mark_live();
    process.current = !file.copied || process.self.ending != Ending::kNone;
    folder_.owners.push_back({folder_.attempts.size() - 1, rank});
  }

  void shuffle() {
    for (int place = static_cast<int>(folder_.read.processes.size()) - 1; place > 0; --place) {
      const int other = dice_.between(0, place - 1);
      std::swap(folder_.read.processes[place], folder_.read.processes[other]);
      std::swap(folder_.owners[place], folder_.owners[other]);
    }
  }

  void note(std::string_view event) { folder_.attempts.back().story.append(", ").append(event); }

  Dice dice_;
  RandomFolder folder_;
  std::map<int, Task> shells_;    // by node
  std::map<int, int64_t> skews_;  // of each node's clock
  std::optional<format::Nanos> copied_at_;
  uint32_t last_pid_ = 1000;
  int jobs_ = 0;
};

}  // namespace

RandomFolder random_folder(uint64_t seed) { return FolderBuilder(seed).build(); }

}  // namespace ncclguard::testing
