// One process of a job, loaded from its journal or from a state record: rules need not care which.
//
// Only committed records are here, and rings are in order of seq. Their values come from a file and may be anything:
// look up ids through the functions below, and give every switch a default.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::dossier {

// Nanoseconds since 1970 by the clock of the writer's host. Hosts' clocks differ.
using WallTime = int64_t;
inline constexpr int64_t kSecond = 1'000'000'000;

// How long `earlier` came before `later`; 0 if it did not.
inline format::Nanos before(format::Nanos later, format::Nanos earlier) { return later - std::min(later, earlier); }

inline constexpr size_t kDeepestStack = 512;  // also ends a cycle in a damaged table

// The bulk of a journal, up to many megabytes. From a state record it holds what little that has.
struct History {
  std::vector<format::Launch> launches;
  std::vector<format::Collective> collectives;
  std::vector<format::Memory> memory;
  std::vector<format::Graph> graphs;
  std::vector<format::GraphNode> graph_nodes;
  std::vector<format::ThreadStack> thread_stacks;
  std::vector<format::Frame> frames;  // by index, absent ones included
  std::vector<format::Module> modules;
  std::string text;  // the text section
};

struct Fact {
  std::string key;
  std::string value;
  format::Nanos time = 0;
};

enum class Origin { kJournal, kStateRecord };

class Process {
 public:
  Origin origin = Origin::kJournal;
  std::string path;    // of the file that it came from
  std::string damage;  // what could not be read, or empty
  bool live = false;   // it was running when it was read
  // Its file was being kept up to date until the process ended. A state record or a copied journal was not, so its
  // age says nothing about the process.
  bool current = true;
  bool killed = false;          // it is not current, and is known to have died since without a record of how
  bool stopped_by_job = false;  // by an ancestor's signal
  bool dismissed = false;       // and that was because it was no longer needed, so its end is no failure

  format::Process self{};
  format::Coverage coverage{};
  std::vector<format::Incident> incidents;  // by seq
  std::vector<format::Context> contexts;    // by id
  std::vector<format::Stream> streams;      // by id
  std::vector<format::Thread> threads;
  std::vector<format::Communicator> communicators;  // by serial
  // The newest ones: all that the ring holds in a small job, a few hundred in a huge one. history() has the rest.
  std::vector<format::Collective> collectives;
  std::vector<format::Exception> exceptions;
  std::vector<format::CudaError> cuda_errors;
  std::vector<format::GpuFault> gpu_faults;
  std::optional<format::OutOfMemory> out_of_memory;
  std::optional<format::Collective> first_nan;
  std::optional<format::ThreadStack> main_thread;  // its newest snapshot
  std::optional<format::Launch> newest_launch;     // that has a site
  format::Pace pace{};
  std::vector<format::Step> steps;  // by number; the newest, and ever fewer of the older ones
  std::vector<format::HostGap> host_gaps;
  std::vector<Fact> facts;        // by key, then oldest first; a key's first and newest values are kept
  std::vector<Fact> annotations;  // the program's own

  // Read at the first call and kept. It costs megabytes, so ask only about suspects, never about every process.
  const History& history() const;
  void forget_history() const;  // invalidates what history() and its texts returned

  // A process that holds little more than this one stack, under the site that is returned with it. It costs only
  // kilobytes, so ask this about every process.
  std::pair<Process, format::Site> excerpt(format::Site site) const;

  // Empty where the reference is 0 or out of bounds. Raw bytes: views make them printable.
  std::string_view text(format::Text reference) const;
  // The newest value, or null.
  const Fact* fact(std::string_view key) const;

  // Null where there is none.
  const format::Context* context(uint32_t id) const;
  const format::Stream* stream(uint32_t id) const;
  const format::Communicator* communicator(uint32_t serial) const;
  const format::Collective* collective(uint64_t seq) const;  // turns to history() for an old one
  // Innermost frame first. Uses history().
  std::vector<format::Frame> stack(format::Site site) const;

  // Whether the stream is known to have run that operation.
  bool finished(uint32_t stream_id, uint64_t ordinal) const;
  bool finished(const format::Collective& collective) const;

  WallTime wall(format::Nanos time) const;
  format::Nanos last_seen() const;  // the newest sign of life
  std::string_view node() const { return text(self.node); }
  // The first release recorded no exceptions, CUDA errors or waits on the host.
  bool records_the_host() const { return self.stall_ms != 0; }
  bool simulated() const { return (self.flags & format::kSimulated) != 0; }

  // For loaders.
  std::unordered_map<format::Text, std::string> texts;  // all that the members above refer to
  std::function<History()> read_history;
  std::function<History(format::Site, Process& excerpt)> read_stack;  // innermost first; may be empty
  void take_newest_launch(const std::vector<format::Launch>& launches);
  void take_main_thread(const std::vector<format::ThreadStack>& stacks);
  void mark_live();
  void put_in_order();  // sorts the tables, and forgets ranks, sizes and signals that cannot be right

 private:
  mutable std::optional<History> history_;
};

// The text of a field that is padded with NULs.
template <size_t kSize>
std::string_view padded(const char (&field)[kSize]) {
  const std::string_view whole(field, kSize);
  return whole.substr(0, whole.find('\0'));
}

std::string rfc3339(WallTime time);  // "2025-01-31T23:59:59Z"

// "GPU-8ca5...", or empty where the UUID was not observed.
std::string gpu_uuid(const format::Context& context);

}  // namespace ncclguard::dossier
