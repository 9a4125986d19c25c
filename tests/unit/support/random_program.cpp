// What a random job does up to its failure.
#include <fmt/format.h>

#include <algorithm>

#include "support/random_job.h"

namespace ncclguard::testing {
namespace {

using format::SectionKind;

constexpr int kWorld = JobBuilder::kWorld;

}  // namespace

void RandomJob::join() {
  job_.pass(plan_.start - job_.now());
  job_.pass(dice_.milliseconds(100, 1000));
  for (int rank = 0; rank < plan_.ranks; ++rank) {
    format::Communicator& world = job_.comm(rank, kWorld);
    const bool stale = plan_.cause == Cause::kStaleId;
    world.id = stale && rank == plan_.culprit ? plan_.previous_world_id : plan_.world_id;
    world.created = job_.now();
    if (stale) world.state = format::CommunicatorState::kJoining;
    if (plan_.launcher == Launcher::kNone) world = {};
    const std::string gpu = dossier::gpu_uuid(job_.journal(rank).at<format::Context>(0));
    job_.journal(rank).fact(fmt::format("{}{}{}", format::fact::kGpu, gpu, format::fact::kXidsWatched), "1",
                            job_.now());
  }
  job_.pass(dice_.milliseconds(1000, 2000));
}

// With three ranks or more, so has every group: there is a majority. The first has the culprit.
int RandomJob::random_group() {
  std::vector<int> members{plan_.culprit};
  for (int rank = 0; rank < plan_.ranks; ++rank) {
    const bool needed = plan_.ranks - rank <= 4 - std::ssize(members);
    if (rank != plan_.culprit && (needed || dice_.one_in(2))) members.push_back(rank);
  }
  if (std::ssize(members) > 3 && groups_ > 1 && dice_.one_in(2)) members.erase(members.begin());
  std::sort(members.begin(), members.end());
  const int group = job_.group(members);
  const uint64_t id = dice_.id();
  for (const int rank : members) job_.comm(rank, group).id = id;
  ++groups_;
  return group;
}

// A program is a loop, or has no pattern at all. Only a loop shows that a call was skipped.
void RandomJob::write_programs() {
  if (plan_.launcher == Launcher::kNone) return;
  std::vector<Step> body{{kWorld}, {random_group()}};
  for (int more = dice_.between(0, 3); more > 0; --more) random_group();
  const auto random_step = [this] { return Step{dice_.between(0, groups_ - 1)}; };
  for (int more = dice_.between(0, 3); more > 0; --more) body.push_back(random_step());
  for (int line = 0; Step & step : body) step.call = {.count = uint64_t{100} * dice_.between(1, 3), .line = ++line};
  const bool is_loop = plan_.cause == Cause::kSkip || !dice_.one_in(3);
  const int planted_turn = dice_.between(is_loop ? 2 : 1, 12);
  const int turns = planted_turn + dice_.between(2, 12);
  size_t planted_at = 0;
  for (int turn = 0; turn < turns; ++turn) {
    if (turn == planted_turn) planted_at = programs_[plan_.culprit].size();
    for (size_t place = 0; place < body.size(); ++place) {
      Step step = body[place];
      if (!is_loop && place != 0 && turn != planted_turn) {
        step = random_step();
        step.call.line = dice_.between(11, 14);
        step.call.count = uint64_t{100} * step.call.line;
      }
      for (const int rank : job_.members(step.group)) programs_[rank].push_back(step);
    }
  }
  planted_ = body[0];
  plant(programs_[plan_.culprit], planted_at);
}

// The steps at `at` are one on the world and one on the first group.
void RandomJob::plant(std::vector<Step>& own, size_t at) {
  const size_t either = at + dice_.between(0, 1);
  Call& call = own[either].call;
  switch (plan_.cause) {
    case Cause::kHealthy:
    case Cause::kHostStall:
      return;
    case Cause::kSwap:
      return std::swap(own[at], own[at + 1]);
    case Cause::kSkip:
      own.erase(own.begin() + static_cast<ptrdiff_t>(either));
      return;
    case Cause::kMismatch:
      switch (dice_.between(0, 3)) {
        case 0:
          call.count = 9;
          return;
        case 1:
          call.datatype = 2;
          return;
        case 2:
          call.reduction = 2;
          return;
        default:
          call.operation = format::Operation::kReduceScatter;
          return;
      }
    default:
      own.resize(at);
  }
}

// Each host runs a few calls ahead of its GPU.
void RandomJob::run() {
  const auto ahead = static_cast<size_t>(dice_.between(1, 3));
  std::vector<size_t> next(programs_.size());
  for (int rank = 0; rank < plan_.ranks; ++rank) {
    for (int count = dice_.between(1, 6); count > 0; --count) job_.launch(rank, "fill", 20, true);
  }
  do {
    for (int rank = 0; rank < plan_.ranks; ++rank) {
      for (; next[rank] < programs_[rank].size() && job_.unfinished(rank) < ahead; ++next[rank]) {
        job_.call(rank, programs_[rank][next[rank]].group, programs_[rank][next[rank]].call);
      }
    }
    pass(0);
  } while (job_.settle());
}

void RandomJob::overflow_tables() {
  for (int rank = 0; rank < plan_.ranks; ++rank) {
    job_.journal(rank).capacity(SectionKind::kCollectives, uint64_t{16} << dice_.between(0, 4));
    job_.journal(rank).capacity(SectionKind::kLaunches, uint64_t{4} << dice_.between(0, 2));
  }
  if (plan_.ranks == 1 || !dice_.one_in(8)) return;
  note("communicators overflow");
  lost_records_ = true;
  // Some ranks have made so many that they keep only the world.
  const int sides = dice_.between(1, 3);
  for (const int rank : job_.members(kWorld + 1)) {
    if (!dice_.one_in(sides)) continue;
    job_.journal(rank).capacity(SectionKind::kCommunicators, 1);
    job_.journal(rank).coverage.overflowed |= bit(SectionKind::kCommunicators);
  }
}

}  // namespace ncclguard::testing
