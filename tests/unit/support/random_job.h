// Plays out one attempt of a random job with one planted cause: its programs, the failure, and what the victims and the
// launcher do then.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/dice.h"
#include "support/job_builder.h"

namespace ncclguard::testing {

enum class Cause {
  kHealthy,
  kMismatch,
  kSwap,  // of two collectives on different communicators
  kSkip,  // of one collective
  kStall,
  kHostStall,  // the others wait for it in Gloo
  kEarlyExit,
  kPreemption,
  kKill,
  kErrorExit,
  kException,
  kOutOfMemory,
  kCudaError,
  kCrash,
  kFault,
  kBrokenGpu,
  kStaleId,  // after a restart, it joins with the communicator id of the attempt before
};

enum class Launcher {
  kNone,      // a single process
  kTorchrun,  // this and the next two end the other ranks when one has failed
  kSpawn,     // mp.spawn
  kServer,    // rank 0 starts the other ranks, and stops them when it is done
  kSrun,
};

inline constexpr std::string_view kFaultingKernel = "scatter";

struct JobPlan {
  Launcher launcher = Launcher::kNone;
  int ranks = 1;
  int ranks_per_node = 1;
  Cause cause = Cause::kHealthy;
  int culprit = 0;
  format::Nanos start = dossier::kSecond;
  uint64_t world_id = 0;
  uint64_t previous_world_id = 0;
  bool is_restarted = false;               // so all its ranks must end
  std::optional<format::Nanos> copied_at;  // when the copying of its folder began
};

// A rank's journal as the reader finds it.
struct RankFile {
  JournalBuilder journal;
  bool running = false;
  bool copied = false;
};

void record_xid(JournalBuilder& journal, int number, format::Nanos time);

class RandomJob {
 public:
  // `job` is new, and its processes have their pids and their parents.
  RandomJob(Dice& dice, const JobPlan& plan, JobBuilder job);

  std::vector<RankFile> take_files();
  format::Nanos end() const { return job_.now(); }
  bool lost_records() const { return lost_records_; }
  const std::string& story() const { return story_; }

 private:
  struct Step {
    int group;
    Call call;
  };

  // random_program.cpp
  int random_group();
  void join();
  void write_programs();
  void plant(std::vector<Step>& own, size_t at);
  void run();
  void overflow_tables();

  // random_failure.cpp
  void end_well();
  void preempt();
  void strike();
  void launch_fault();
  void break_gpu();
  void stick(int rank, int code);
  void raise_victims_xids();
  void end_faulted_ranks();
  void stop_ranks(bool on_all_nodes);
  void hang();
  void cancel();
  void wait_on_host();
  void fail_on_host();
  void fail();

  void pass(format::Nanos time);
  void note(std::string_view event) { story_.append(", ").append(event); }
  int node(int rank) const { return rank / plan_.ranks_per_node; }
  std::vector<int> running();
  std::vector<int> waiting();

  Dice& dice_;
  JobPlan plan_;
  JobBuilder job_;
  int groups_ = 1;
  std::vector<std::vector<Step>> programs_;
  Step planted_{};
  std::vector<format::Nanos> copy_times_;
  std::vector<std::optional<RankFile>> copies_;
  bool lost_records_ = false;
  std::string story_;
};

}  // namespace ncclguard::testing
