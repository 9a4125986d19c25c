// One attempt, and the facts about it that several rules need. Each is worked out at its first use, from records alone.
#pragma once

#include <memory>

#include "analysis/clocks.h"
#include "analysis/process_end.h"
#include "analysis/waits.h"

namespace ncclguard::symbols {
class Symbolizer;
}

namespace ncclguard::diagnosis {

struct Departures;
struct Faults;
struct GpuErrors;
struct HostFailure;
struct Pause;
struct PeerSet;

struct SourceLine {
  std::string file;
  int line = 0;  // 0 where only the function is known
  std::string function;

  bool operator==(const SourceLine&) const = default;
};

// The line that stands for a stack. Two are equal if their lines are.
struct SourceSite : SourceLine {
  std::optional<SourceLine> inside;  // a frame within it that tells what was being done
  std::vector<SourceLine> stack;     // innermost first
};

class Job {
 public:
  Job(const Attempt& its_attempt, symbols::Symbolizer& its_symbolizer)
      : attempt(its_attempt), symbolizer(its_symbolizer), clocks(its_attempt) {}

  const Attempt& attempt;
  symbols::Symbolizer& symbolizer;
  const Clocks clocks;

  const Waits& waits() const;
  const Departures& departures() const;
  const Faults& faults() const;
  const GpuErrors& gpu_errors() const;
  const Pause& pause() const;
  const std::vector<HostFailure>& host_failures() const;
  const std::vector<PeerSet>& peer_sets() const;

  // Reads the process's history.
  std::optional<SourceSite> site(const Process& process, format::Site site) const;

 private:
  mutable std::shared_ptr<const Waits> waits_;
  mutable std::shared_ptr<const Departures> departures_;
  mutable std::shared_ptr<const Faults> faults_;
  mutable std::shared_ptr<const GpuErrors> gpu_errors_;
  mutable std::shared_ptr<const Pause> pause_;
  mutable std::shared_ptr<const std::vector<HostFailure>> host_failures_;
  mutable std::shared_ptr<const std::vector<PeerSet>> peer_sets_;
};

// The same for the same line on any machine: it has no folder.
std::string site_key(const std::optional<SourceLine>& site);
// The same for the same stack in any process of the job. Empty where the site was not observed at this very call.
std::string stack_key(const Process& process, format::Site site);

}  // namespace ncclguard::diagnosis
