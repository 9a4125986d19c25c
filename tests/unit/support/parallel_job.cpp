#include "support/parallel_job.h"

#include <fmt/format.h>

#include "support/job_builder.h"

namespace ncclguard::testing {
namespace {

using format::Operation;

enum Serial : uint32_t { kWorld = 1, kReplicas, kPipeline, kShards, kEmbedding };
constexpr int kLayers = 3;  // of one stage
constexpr int kBuckets = 4;
constexpr double kPoll = 0.0004;

format::Nanos nanos(double seconds) { return static_cast<format::Nanos>((seconds + 1) * 1e9); }
format::Micros micros(double seconds) { return static_cast<format::Micros>(std::max(seconds, 0.0) * 1e6); }
bool is_due(int step, int every) { return every != 0 && step % every == 0; }

}  // namespace

std::string Workload::describe() const {
  return fmt::format(
      "{} replicas x {} stages x {} shards, jitter {:.3f}, imbalance {:.2f}, rank {} slow on the {} from step {}",
      replicas, stages, shards, jitter, imbalance, slow_rank, slow_on_host ? "host" : "GPU", slow_from);
}

Workload random_workload(Dice& dice) {
  const int ranks = 1 << dice.between(2, 10);
  Workload work;
  work.shards = std::min(ranks, dice.among({1, 1, 2, 4, 8}));
  work.stages = std::min(ranks / work.shards, dice.among({1, 1, 2, 4, 8}));
  work.replicas = ranks / work.shards / work.stages;
  work.micro_batches = work.stages > 1 ? work.stages * dice.between(1, 2) : 1;
  if (work.stages == 1 && work.replicas > 1 && dice.one_in(3)) work.micro_batches = 4;
  work.compute = 0.1 * std::exp(dice.uniform(0, 4));
  work.loading = work.compute * dice.uniform(0.005, 0.1);
  work.transfers = work.compute * dice.uniform(0.05, 0.3);
  work.overlaps = !dice.one_in(3);
  work.has_fixed_sizes = !dice.one_in(3);
  work.gpu_spread = 0.01;
  work.stage_spread = 0.15;
  work.jitter = dice.uniform(0.005, 0.03);
  work.batch_spread = work.has_fixed_sizes ? 0 : dice.uniform(0, 0.1);
  work.pause_chance = dice.uniform(0, 0.02);
  work.logs_every = dice.among({0, 5, 10, 10, 20, 50});
  work.saves_every = dice.among({0, 25, 100});
  return work;
}

ParallelJob::ParallelJob(const Workload& workload, uint64_t seed)
    : work_(workload), dice_(seed), ranks_(workload.ranks()), stages_(workload.stages) {
  for (Rank& rank : ranks_) rank.speed = 1 + work_.gpu_spread * std::clamp(dice_.normal(1), -2.5, 2.5);
  for (Stage& stage : stages_) stage.weight = 1 + dice_.uniform(-work_.stage_spread, work_.stage_spread);
}

void ParallelJob::wait_until(Rank& rank, double time) {
  rank.waited += std::max(time - rank.now, 0.0);
  rank.now = std::max(time, rank.now);
}

// `hidden` is the share of the transfer that runs beside the last rank's own work.
void ParallelJob::meet(int first, int count, int stride, double transfer, double hidden) {
  if (count == 1) return;
  double last = 0;
  for (int index = 0; index < count; ++index) last = std::max(last, ranks_[first + index * stride].now);
  for (int index = 0; index < count; ++index)
    wait_until(ranks_[first + index * stride], last + transfer * (1 - hidden));
}

void ParallelJob::begin_step() {
  const double batch = std::exp(dice_.normal(work_.batch_spread));
  std::vector<double> shares(work_.replicas);
  for (double& share : shares) share = batch * std::exp(dice_.normal(work_.imbalance));
  for (int index = 0; index < work_.ranks(); ++index) {
    Rank& rank = ranks_[index];
    rank.began = rank.now;
    rank.waited = 0;
    rank.compute = work_.compute * stages_[stage_of(index)].weight * shares[index / work_.shards % work_.replicas] *
                   rank.speed * (1 + dice_.normal(work_.jitter));
    rank.idle = work_.loading * std::exp(dice_.normal(0.2));
    if (index == work_.slow_rank && step_ >= work_.slow_from)
      (work_.slow_on_host ? rank.idle : rank.compute) += work_.slowness * (rank.compute + rank.idle);
    if (dice_.uniform(0, 1) < work_.pause_chance) rank.idle += work_.compute / 3;
    if (index == 0 && is_due(step_, work_.logs_every)) rank.idle += work_.compute / 2;
    if (index == 0 && is_due(step_, work_.saves_every)) rank.idle += work_.compute * 5;
    rank.now += rank.idle;
  }
}

// Each micro-batch goes through all stages, which work on different ones at a time.
void ParallelJob::run_pass(bool is_forward) {
  const double share = (is_forward ? 1.0 : 2.0) / 3 / work_.micro_batches;
  for (int batch = 0; batch < work_.micro_batches; ++batch) {
    for (int turn = 0; turn < work_.stages; ++turn) {
      const int stage = is_forward ? turn : work_.stages - 1 - turn;
      for (int replica = 0; replica < work_.replicas; ++replica) {
        for (int shard = 0; shard < work_.shards; ++shard) {
          Rank& rank = ranks_[rank_at(replica, stage, shard)];
          if (turn != 0) wait_until(rank, ranks_[rank_at(replica, stage + (is_forward ? -1 : 1), shard)].now);
          rank.now += rank.compute * share;
        }
        meet(rank_at(replica, stage, 0), work_.shards, 1, work_.transfers / 2 * share);
      }
    }
  }
}

void ParallelJob::make_calls(int stage, uint64_t tokens) {
  Stage& own = stages_[stage];
  const Rank& first = ranks_[rank_at(0, stage, 0)];
  std::vector<format::Collective> calls;
  const auto call = [&](Operation operation, Serial communicator, uint64_t count, format::Site site) {
    calls.push_back({.count = count,
                     .communicator = communicator,
                     .reduction = operation == Operation::kAllReduce ? kSum : format::kNoReduction,
                     .site = site,
                     .operation = operation,
                     .element_bytes = 2});
  };
  for (const format::Site pass : {10, 20}) {
    const auto [source, sink] = pass == 10 ? std::pair(0, work_.stages - 1) : std::pair(work_.stages - 1, 0);
    for (int batch = 0; batch < work_.micro_batches; ++batch) {
      if (stage != source) call(Operation::kRecv, kPipeline, tokens, pass);
      if (stage == 0 && pass == 10 && work_.shards > 1)
        call(Operation::kAllReduce, kShards, tokens, 1);  // the embedding
      for (int layer = 0; work_.shards > 1 && layer < 2 * kLayers; ++layer)
        call(Operation::kAllReduce, kShards, tokens, pass + 1 + layer % 2);
      if (stage != sink) call(Operation::kSend, kPipeline, tokens, pass + 3);
    }
  }
  for (int bucket = 0; work_.replicas > 1 && bucket < kBuckets; ++bucket)
    call(Operation::kAllReduce, kReplicas, bucket == 0 ? 1 << 19 : 25 << 19, 30);
  if (work_.stages > 1 && (stage == 0 || stage == work_.stages - 1))
    call(Operation::kAllReduce, kEmbedding, 100 << 20, 35);
  call(Operation::kAllReduce, kWorld, 1, 40);  // the gradients' norm
  if (is_due(step_, work_.logs_every)) call(Operation::kAllReduce, kWorld, 40, 50);
  for (int layer = 0; is_due(step_, work_.saves_every) && layer < kLayers; ++layer)
    call(Operation::kAllGather, work_.shards > 1 ? kShards : kReplicas, (layer + 1) << 20, 60);

  own.is_new_anchor = false;
  for (size_t index = 0; index < calls.size(); ++index) {
    calls[index].time =
        nanos(std::lerp(first.began, first.now, static_cast<double>(index + 1) / static_cast<double>(calls.size())));
    if (const auto boundary = own.finder.add(calls[index])) {
      own.step = boundary->step;
      own.is_new_anchor = own.is_new_anchor || boundary->is_new_anchor;
    }
  }
}

void ParallelJob::end_step() {
  for (int stage = 0; stage < work_.stages; ++stage) {
    for (int shard = 0; shard < work_.shards; ++shard)
      meet(rank_at(0, stage, shard), work_.replicas, work_.shards, work_.transfers / 2, work_.overlaps ? 0.75 : 0);
  }
  meet(0, work_.ranks(), 1, 0.0001);
  const uint64_t tokens = 4096 * (work_.has_fixed_sizes ? 2048 : dice_.between(1500, 2048));
  for (int stage = 0; stage < work_.stages; ++stage) make_calls(stage, tokens);
  for (int index = 0; index < work_.ranks(); ++index) {
    Rank& rank = ranks_[index];
    const Stage& stage = stages_[stage_of(index)];
    const auto seen = [&](double time) { return micros(time + dice_.uniform(-kPoll, kPoll)); };
    const double length = rank.now - rank.began;
    if (stage.is_new_anchor) rank.steps.clear();
    if (!stage.is_new_anchor && stage.step != 0)
      rank.steps.push_back(
          {stage.step, nanos(rank.now), seen(length), seen(rank.waited), seen(rank.idle), seen(length / 2)});
  }
}

void ParallelJob::run_until(int step) {
  while (step_ < step) {
    ++step_;
    begin_step();
    run_pass(true);
    run_pass(false);
    end_step();
  }
}

std::vector<dossier::Process> ParallelJob::load() const {
  std::vector<dossier::Process> all(ranks_.size());
  for (int index = 0; index < work_.ranks(); ++index) {
    const Rank& rank = ranks_[index];
    const Stage& stage = stages_[stage_of(index)];
    dossier::Process& process = all[index];
    process.live = true;
    process.self = {.pid = static_cast<uint32_t>(index + 1),
                    .wall_offset_ns = (1'700'000'000 + index / 8 % 5) * dossier::kSecond,  // hosts' clocks differ
                    .started = nanos(0),
                    .alive = nanos(rank.now),
                    .rank = index,
                    .world_size = work_.ranks(),
                    .restart_count = -1,
                    .node = 1};
    process.texts[1] = fmt::format("node-{}", index / 8);
    const int shard = index % work_.shards;
    const int replica = index / work_.shards % work_.replicas;
    const auto join = [&](Serial serial, int leader, int place, int size) {
      process.communicators.push_back({.serial = serial,
                                       .state = format::CommunicatorState::kReady,
                                       .id = uint64_t{serial} << 32 | static_cast<uint64_t>(leader),
                                       .rank = place,
                                       .size = size});
    };
    join(kWorld, 0, index, work_.ranks());
    join(kReplicas, rank_at(0, stage_of(index), shard), replica, work_.replicas);
    join(kPipeline, rank_at(replica, 0, shard), stage_of(index), work_.stages);
    join(kShards, index - shard, shard, work_.shards);
    if (work_.stages > 1 && (stage_of(index) == 0 || stage_of(index) == work_.stages - 1))
      join(kEmbedding, rank_at(replica, 0, shard), stage_of(index) == 0 ? 0 : 1, 2);

    for (const format::Step& step : rank.steps) {
      const auto keeps = [&](uint64_t stride) {
        return step.number % stride == 0 && stage.step - step.number < stride * format::kStepsPerStride;
      };
      if (std::ranges::any_of(format::kStepStrides, keeps)) process.steps.push_back(step);
    }
    process.pace = {stage.step, nanos(rank.now), stage.finder.pattern().role, micros(rank.now - rank.began),
                    stage.finder.pattern().links};
  }
  return all;
}

}  // namespace ncclguard::testing
