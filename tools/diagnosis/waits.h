// Who was waiting for whom when the records end.
//
// A job that is running well has waits too. They mean something only once a rank is stuck, or has ended.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "diagnosis/clocks.h"
#include "dossier/attempt.h"

namespace ncclguard::diagnosis {

// How far a rank has come with one operation.
enum class Reach {
  kNotCalled,
  kInCall,   // the call has not returned
  kQueued,   // behind earlier work on its GPU
  kRunning,  // as far as can be told
  kFinished,
};

struct Party {
  const dossier::Process* process = nullptr;
  int rank = dossier::kNoRank;
  Reach reach = Reach::kNotCalled;
  const format::Communicator* end = nullptr;  // null for one that never joined
  const format::Collective* call = nullptr;   // null where it was not called, and for the joining itself
  format::Nanos since() const { return call != nullptr ? call->time : end != nullptr ? end->created : 0; }
};

// A collective, one send or receive, or the making of a communicator, that has not finished.
struct Wait {
  const dossier::Group* group = nullptr;
  std::vector<Party> waiters;  // never empty; in order of their processes' addresses
  std::vector<Party> absent;   // those that have come least far; empty where all that were seen are inside it
  std::vector<int> unseen;     // places in the group of which nothing, or nothing recent, is known

  const Party& party(const dossier::Process& waiter) const;
  std::string name() const;  // "all-reduce 9042"
};

struct Waits {
  std::vector<Wait> all;
  // Indices into `all`, by process.
  std::unordered_map<const dossier::Process*, std::vector<size_t>> waiting;
  std::unordered_map<const dossier::Process*, std::vector<size_t>> awaited;

  // The wait in which the process has been longest, or null.
  const Wait* oldest(const dossier::Process& waiter) const;
  bool is_waiting(const dossier::Process& process) const { return waiting.contains(&process); }
};

Waits find_waits(const dossier::Attempt& attempt, const Clocks& clocks);

}  // namespace ncclguard::diagnosis
