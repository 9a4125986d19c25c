#include "support/random_job.h"

#include <fmt/format.h>

#include <algorithm>

namespace ncclguard::testing {

void record_xid(JournalBuilder& journal, int number, format::Nanos time) {
  const std::string gpu = dossier::gpu_uuid(journal.at<format::Context>(0));
  journal.fact(fmt::format("{}{}.{}", format::fact::kXid, gpu, number), "1", time);
}

RandomJob::RandomJob(Dice& dice, const JobPlan& plan, JobBuilder job)
    : dice_(dice), plan_(plan), job_(std::move(job)), programs_(plan.ranks), copies_(plan.ranks) {
  if (plan.copied_at) {
    const int spread = dice.among({50, 1000, 20'000, 200'000});
    for (int rank = 0; rank < plan.ranks; ++rank) copy_times_.push_back(*plan.copied_at + dice.milliseconds(0, spread));
  }
  for (int rank = 0; rank < plan.ranks; ++rank) job_.record_the_host(rank);
  join();
  if (plan.cause != Cause::kStaleId) {
    write_programs();
    overflow_tables();
    run();
  }
  if (plan.cause == Cause::kHealthy || plan.cause == Cause::kMismatch) {
    end_well();
  } else if (plan.cause == Cause::kPreemption) {
    preempt();
  } else if (plan.cause == Cause::kHostStall) {
    wait_on_host();
  } else {
    fail();
  }
}

// Copies each journal whose moment comes meanwhile.
void RandomJob::pass(format::Nanos time) {
  const format::Nanos until = job_.now() + time;
  std::vector<std::pair<format::Nanos, int>> due;
  for (int rank = 0; rank < std::ssize(copy_times_); ++rank) {
    if (!copies_[rank] && copy_times_[rank] <= until) due.emplace_back(copy_times_[rank], rank);
  }
  std::sort(due.begin(), due.end());
  for (const auto& [moment, rank] : due) {
    job_.pass(moment - std::min(moment, job_.now()));
    copies_[rank] = {job_.journal(rank), job_.running(rank), true};
  }
  job_.pass(until - job_.now());
}

std::vector<RankFile> RandomJob::take_files() {
  std::vector<RankFile> files;
  files.reserve(plan_.ranks);
  for (int rank = 0; rank < plan_.ranks; ++rank) {
    files.push_back(std::move(copies_[rank])
                        .value_or(RankFile{std::move(job_.journal(rank)), job_.running(rank), !copy_times_.empty()}));
  }
  return files;
}

std::vector<int> RandomJob::running() {
  std::vector<int> ranks = job_.members(JobBuilder::kWorld);
  std::erase_if(ranks, [this](int rank) { return !job_.running(rank); });
  return ranks;
}

std::vector<int> RandomJob::waiting() {
  std::vector<int> ranks = running();
  std::erase_if(ranks, [this](int rank) { return job_.unfinished(rank) == 0; });
  return ranks;
}

}  // namespace ncclguard::testing
