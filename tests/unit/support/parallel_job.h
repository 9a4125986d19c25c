// A model of a training job with data, pipeline and tensor parallelism, and the steps that its ranks would record.
//
// It plays out each rank's timeline, so that waits pass from rank to rank as they do in a real job. The steps' numbers,
// roles and links come from the real StepFinder. The shim's timing is modelled, with an error of one poll.
#pragma once

#include <string>
#include <vector>

#include "dossier/process.h"
#include "ncclguard/step_finder.h"
#include "support/dice.h"

namespace ncclguard::testing {

// Times are in seconds, and deviations are shares.
struct Workload {
  int replicas = 4;
  int stages = 1;
  int shards = 1;
  int micro_batches = 1;

  double compute = 0.3;         // of one rank in one step
  double loading = 0.02;        // on the host, before each step
  double transfers = 0.03;      // of all a step's collectives, were nobody late
  bool overlaps = true;         // the gradients' buckets are reduced during the backward pass
  bool has_fixed_sizes = true;  // else activations change size with each batch
  double gpu_spread = 0;        // of the GPUs' lasting speeds, cut off at 2.5 deviations
  double stage_spread = 0;      // stages differ by up to this
  double jitter = 0;            // of each rank in each step
  double imbalance = 0;         // of each replica's batch in each step
  double batch_spread = 0;      // of all replicas' batches together
  double pause_chance = 0;      // that a rank's host pauses for a third of a step
  int logs_every = 0;           // rank 0 then takes half a step longer, and all ranks reduce their metrics
  int saves_every = 0;          // rank 0 then takes five steps longer, and all ranks gather the weights

  int slow_rank = -1;
  int slow_from = 1;  // step
  double slowness = 0.1;
  bool slow_on_host = false;

  int ranks() const { return replicas * stages * shards; }
  std::string describe() const;
};

// With 4 to 1,024 ranks and all of the noise but `imbalance`.
Workload random_workload(Dice& dice);

class ParallelJob {
 public:
  ParallelJob(const Workload& workload, uint64_t seed);

  void run_until(int step);
  std::vector<dossier::Process> load() const;  // they are live

 private:
  struct Rank {
    double speed = 1;
    double now = 0;
    double began = 0;  // its step
    double waited = 0;
    double idle = 0;
    double compute = 0;  // in this step
    std::vector<format::Step> steps;
  };
  struct Stage {
    double weight = 1;
    StepFinder finder;
    uint64_t step = 0;
    bool is_new_anchor = false;
  };

  int rank_at(int replica, int stage, int shard) const {
    return (stage * work_.replicas + replica) * work_.shards + shard;
  }
  int stage_of(int rank) const { return rank / (work_.replicas * work_.shards); }
  void wait_until(Rank& rank, double time);
  void meet(int first, int count, int stride, double transfer, double hidden = 0);
  void begin_step();
  void run_pass(bool is_forward);
  void make_calls(int stage, uint64_t tokens);
  void end_step();

  Workload work_;
  Dice dice_;
  int step_ = 0;
  std::vector<Rank> ranks_;
  std::vector<Stage> stages_;
};

}  // namespace ncclguard::testing
