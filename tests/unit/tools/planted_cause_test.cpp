// Plants one cause in a random job, and holds the verdict against it. RC_PARAMS="seed=N max_success=M" tries others.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "support/job_builder.h"

namespace ncclguard::testing {
namespace {

using diagnosis::Kind;
using dossier::kSecond;
using format::IncidentKind;

enum Cause { kHealthy, kMismatch, kSwap, kStall, kKill, kErrorExit, kEarlyExit, kCrash, kFault, kPreemption, kCauses };
constexpr std::array<Kind, kCauses> kRightKinds{
    Kind::kNone,     Kind::kCollectiveMismatch, Kind::kDeadlock,  Kind::kRankStalled, Kind::kRankDied,
    Kind::kRankDied, Kind::kRankDied,           Kind::kHostCrash, Kind::kDeviceFault, Kind::kTerminated};
constexpr int kRemoteError = 6;
constexpr int kIllegalAddress = 700;

int pick(int least, int most) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1)); }

struct Step {
  int group;
  Call call;
};

class RandomJob {
 public:
  explicit RandomJob(Cause cause) : cause_(cause), job_(ranks_, ranks_per_node_) {
    for (int node = 0; node * ranks_per_node_ < ranks_; ++node) {
      const int64_t skew = pick(0, 2) == 0 ? 0 : int64_t{pick(-3'600'000, 3'600'000)} * (kSecond / 1000);
      for (int rank = node * ranks_per_node_; rank < std::min(ranks_, (node + 1) * ranks_per_node_); ++rank) {
        job_.journal(rank).self.wall_offset_ns += skew;
        job_.journal(rank).capacity(format::SectionKind::kCollectives, uint64_t{16} << pick(0, 4));
      }
    }
    write_programs();
    run();
    play_aftermath();
  }

  int ranks() const { return ranks_; }
  int culprit() const { return culprit_; }
  const JobBuilder& job() const { return job_; }

 private:
  // With three ranks or more, so has every group: there is a majority.
  int random_group() {
    std::vector<int> members{culprit_};
    for (int rank = 0; rank < ranks_; ++rank) {
      const bool needed = ranks_ - rank <= 4 - std::ssize(members);
      if (rank != culprit_ && (needed || pick(0, 1) == 0)) members.push_back(rank);
    }
    if (std::ssize(members) > 3 && groups_ > 1 && pick(0, 1) == 0) members.erase(members.begin());
    std::sort(members.begin(), members.end());
    ++groups_;
    return job_.group(members);
  }

  void append(const Step& step) {
    for (const int rank : job_.members(step.group)) programs_[rank].push_back(step);
  }

  void append_random(int steps) {
    for (int step = 0; step < steps; ++step) {
      const int shape = pick(1, 4);
      append(
          {step % 4 == 0 ? JobBuilder::kWorld : pick(0, groups_ - 1), {.count = uint64_t{100} * shape, .line = shape}});
    }
  }

  void write_programs() {
    const int side_group = random_group();
    for (int more = pick(0, 3); more > 0; --more) random_group();
    append_random(pick(1, 60));
    std::vector<Step>& own = programs_[culprit_];
    planted_at_ = own.size();
    append({JobBuilder::kWorld, {}});
    append({side_group, {}});
    if (cause_ == kSwap) std::swap(own[planted_at_], own[planted_at_ + 1]);
    if (cause_ == kMismatch) {
      Call& call = own[planted_at_ + pick(0, 1)].call;
      call =
          std::array<Call, 4>{
              {{.count = 9}, {.datatype = 2}, {.reduction = 2}, {.operation = format::Operation::kReduceScatter}}}
              .at(pick(0, 3));
    }
    append_random(pick(1, 60));
    if (cause_ > kSwap) own.resize(planted_at_);
  }

  // Each host runs a few calls ahead of its GPU.
  void run() {
    const auto ahead = static_cast<size_t>(pick(1, 3));
    std::vector<size_t> next(programs_.size());
    do {
      for (int rank = 0; rank < ranks_; ++rank) {
        for (; next[rank] < programs_[rank].size() && job_.unfinished(rank) < ahead; ++next[rank]) {
          job_.call(rank, programs_[rank][next[rank]].group, programs_[rank][next[rank]].call);
        }
      }
    } while (job_.settle());
  }

  // Returns whether the culprit's process has ended.
  bool strike() {
    if (cause_ == kFault) {
      job_.launch(culprit_, "scatter", 5, false);
      job_.fault(culprit_, kIllegalAddress);
      job_.give_up(culprit_, "watchdog thread terminated with exception: CUDA error");
    }
    if (cause_ == kCrash) {
      job_.incident(culprit_, IncidentKind::kSignal, SIGSEGV);
      job_.die_by(culprit_, SIGSEGV);
    }
    if (cause_ == kKill) job_.kill(culprit_);
    if (cause_ == kErrorExit || cause_ == kEarlyExit) job_.exit(culprit_, cause_ == kErrorExit ? 1 : 0);
    return !job_.running(culprit_);
  }

  template <class Act>
  void each_waiting(Act act) {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (job_.running(rank) && job_.unfinished(rank) != 0) act(rank);
    }
  }

  // What the victims and the launcher do then.
  void play_aftermath() {
    if (cause_ == kHealthy || cause_ == kMismatch) return pick(0, 1) == 0 ? job_.exit_all() : void();
    if (cause_ == kPreemption) return pick(0, 1) == 0 ? job_.die_all_by(SIGTERM) : job_.kill_all();
    job_.pass(pick(0, 3000) * (kSecond / 1000));
    const bool ended = strike();
    job_.pass(kSecond / 10);
    if (ended && cause_ != kEarlyExit && pick(0, 1) == 0) {
      for (int rank = 0; rank < ranks_; ++rank) {
        if (job_.running(rank) && rank / ranks_per_node_ == culprit_ / ranks_per_node_) job_.die_by(rank, SIGTERM);
      }
    }
    if (ended && pick(0, 1) == 0) {
      each_waiting([&](int rank) {
        if (pick(0, 1) == 0)
          job_.incident(rank, IncidentKind::kNcclError, kRemoteError, "Connection closed by remote peer");
      });
    }
    job_.stall();
    const int ending = pick(0, 2);
    if (ending == 0) return;  // the job is still live
    job_.pass(pick(0, 480) * kSecond);
    if (ending == 1) return job_.kill_all();
    each_waiting([&](int rank) {
      if (pick(0, 1) == 0) job_.give_up(rank, "Watchdog caught collective operation timeout");
    });
    job_.pass(kSecond / 10);
    job_.die_all_by(SIGTERM);
  }

  Cause cause_;
  int ranks_ = pick(0, 2) == 0 ? pick(2, 64) : pick(2, 8);
  int ranks_per_node_ = 1 << pick(0, 3);
  int culprit_ = pick(0, ranks_ - 1);
  int groups_ = 1;
  size_t planted_at_ = 0;
  std::vector<std::vector<Step>> programs_{static_cast<size_t>(ranks_)};
  JobBuilder job_;
};

// Between two ranks nothing tells whose call or order is the wrong one.
std::vector<int> right_ranks(Cause cause, const RandomJob& planted) {
  if (cause == kHealthy || cause == kPreemption || (cause == kMismatch && planted.ranks() == 2)) return {};
  return cause == kSwap && planted.ranks() == 2 ? std::vector{0, 1} : std::vector{planted.culprit()};
}

class PlantedCause : public ::testing::Test {
  void SetUp() override { setenv("RC_PARAMS", "seed=20251225 max_success=500", 0); }
};

TEST_F(PlantedCause, IsNamedWhenAllFilesAreThere) {
  EXPECT_TRUE(rc::check([] {
    const auto cause = static_cast<Cause>(pick(0, kCauses - 1));
    const RandomJob planted(cause);
    const Judged judged = planted.job().judge();
    RC_LOG() << "cause " << cause << " on rank " << planted.culprit() << " of " << planted.ranks() << ": "
             << judged.said();
    RC_ASSERT(judged.attempts.size() == 1U);
    RC_ASSERT(name(judged.kind()) == name(kRightKinds.at(cause)));
    RC_ASSERT(judged.ranks() == right_ranks(cause, planted));
  }));
}

TEST_F(PlantedCause, IsNeverPutOnAnotherRankWhenFilesAreMissing) {
  EXPECT_TRUE(rc::check([] {
    const auto cause = static_cast<Cause>(pick(0, kCauses - 1));
    const RandomJob planted(cause);
    std::set<int> missing{pick(0, 1) == 0 ? planted.culprit() : pick(0, planted.ranks() - 1)};
    for (int more = pick(0, planted.ranks() - 2); more > 0; --more) missing.insert(pick(0, planted.ranks() - 1));
    const Judged judged = planted.job().judge(missing);
    RC_LOG() << "cause " << cause << " on rank " << planted.culprit() << " of " << planted.ranks() << ", missing "
             << ::testing::PrintToString(missing) << ": " << judged.said();
    RC_ASSERT(judged.ranks().empty() || judged.ranks() == right_ranks(cause, planted));
    RC_ASSERT(cause != kHealthy || judged.kind() == Kind::kNone);
    const bool unsure = judged.kind() == Kind::kUnknown || judged.kind() == Kind::kNone;
    RC_ASSERT(unsure || judged.kind() == kRightKinds.at(cause));
    RC_ASSERT(!unsure || status(judged.diagnosis) == diagnosis::kInconclusive);
  }));
}

}  // namespace
}  // namespace ncclguard::testing
