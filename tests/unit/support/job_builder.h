// Plays out a job of several ranks, each with one stream, and gives their journals to the reader.
#pragma once

#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "report/description.h"
#include "support/journal_builder.h"

namespace ncclguard::testing {

inline constexpr int32_t kFloat32 = 7;
inline constexpr int32_t kSum = 0;

struct Call {
  format::Operation operation = format::Operation::kAllReduce;
  uint64_t count = 1024;
  int32_t datatype = kFloat32;
  int32_t reduction = kSum;
  int32_t peer = -1;  // within the group
  int line = 10;      // of train.py
  uint64_t digest = 1;
  uint16_t flags = 0;
  uint16_t checks = format::bit(format::Check::kOutputCanary);
};

// Owns all that its diagnosis points into.
struct Judged {
  std::vector<dossier::Process> processes;
  std::vector<dossier::Attempt> attempts;
  diagnosis::Diagnosis diagnosis;
  report::Description description;

  const report::Description& verdict() const { return description; }
  diagnosis::Kind kind() const { return verdict().kind; }
  std::vector<int> ranks() const { return ranks_of(verdict().where); }
  std::string said() const;  // the summary and the evidence
};

// Diagnoses the last attempt.
Judged judge(std::vector<dossier::Process> processes, std::span<const diagnosis::Rule> rules = diagnosis::kRules);

// One for all tests, since a diagnosis refers to it.
symbols::Symbolizer& shared_symbolizer();

class JobBuilder {
 public:
  static constexpr int kWorld = 0;

  explicit JobBuilder(int ranks, int ranks_per_node = 1);

  int group(const std::vector<int>& ranks);  // makes a communicator, and returns its handle
  const std::vector<int>& members(int group) const { return groups_.at(group); }
  JournalBuilder& journal(int rank) { return ranks_.at(rank).journal; }
  format::Communicator& comm(int rank, int group);
  format::Nanos now() const { return now_; }

  void call(int rank, int group, const Call& call = {});
  // Every running member but those in `except` calls it, and then all that can finish does.
  void step(int group = kWorld, const Call& call = {}, const std::set<int>& except = {});
  // A call finishes once it is the oldest unfinished one on all its ranks. Returns whether any did.
  bool settle();
  size_t unfinished(int rank) const { return ranks_.at(rank).pending.size(); }
  size_t calls(int rank) const { return ranks_.at(rank).calls; }
  void finish_all(int rank) {
    while (unfinished(rank) != 0) complete(rank);
  }
  bool running(int rank) const { return ranks_.at(rank).running; }

  void pass(format::Nanos time);
  format::Launch& launch(int rank, std::string_view kernel, int line, bool finishes);
  format::Incident& incident(int rank, format::IncidentKind kind, int code = 0, std::string_view message = {});
  void fault(int rank, int code);
  format::ThreadStack& main_thread_at(int rank, int line);
  // Its journal is one that has exceptions and waits on the host, with NCCLGUARD_STALL at its default.
  void record_the_host(int rank) { journal(rank).self.stall_ms = 120'000; }
  void raise(int rank, std::string_view type, std::string_view message, int line = 70);  // an uncaught exception
  void inside(int rank, std::string_view call);
  // Two minutes pass, and every running rank with unfinished work records a stall.
  void stall();
  // As PyTorch's watchdog does: aborts the communicators, which lets their kernels return, and then the process.
  void give_up(int rank, std::string_view message);
  void exit(int rank, int status) { finish(rank, format::Ending::kExited, status); }
  void die_by(int rank, int signal) { finish(rank, format::Ending::kSignaled, signal); }
  void kill(int rank) { ranks_.at(rank).running = false; }
  void die_all_by(int signal);  // those still running, as below
  void exit_all();
  void kill_all();

  // Those still running are live.
  std::vector<dossier::Process> load(const std::set<int>& missing = {}) const;
  Judged judge(const std::set<int>& missing = {}) const { return testing::judge(load(missing)); }

 private:
  struct Pending {
    size_t index;  // of its Collective record
    int group;
  };
  struct Rank {
    JournalBuilder journal;
    std::deque<Pending> pending;
    std::map<int, size_t> comms;  // by group, the index of its Communicator record
    std::map<int, format::Site> sites;
    std::map<std::tuple<int, format::Operation, int>, uint64_t> transfers;
    size_t calls = 0;
    bool running = true;
  };
  format::Site site(int rank, int line);
  std::vector<int> parties(int rank);
  void complete(int rank);
  void finish(int rank, format::Ending ending, int status);

  std::vector<Rank> ranks_;
  std::vector<std::vector<int>> groups_;
  format::Nanos now_ = dossier::kSecond;
};

}  // namespace ncclguard::testing
