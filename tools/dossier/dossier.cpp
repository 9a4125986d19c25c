#include "dossier/dossier.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "dossier/journal.h"
#include "dossier/liveness.h"
#include "dossier/sources.h"
#include "dossier/state_record.h"

namespace ncclguard::dossier {
namespace {

// All processes together keep this much of their newest collectives in memory.
constexpr size_t kCollectiveBytes = size_t{512} << 20;
constexpr size_t kFewestCollectives = 64;
constexpr uint64_t kLargestStateFile = 1 << 16;

class Collector {
 public:
  explicit Collector(Dossier& dossier) : dossier_(dossier) {}

  void read(const Sources::Item& item, size_t newest_collectives) {
    if (item.journal && read_journal(item, newest_collectives)) return;
    if (!item.state) return;
    try {
      std::string text(std::min(item.state->size(), kLargestStateFile), '\0');
      item.state->read(0, text.data(), text.size());
      keep(load_state_record(text, item.state_path));
    } catch (const Unreadable& cause) {
      dossier_.gaps.push_back({item.state_path, cause.what()});
    }
    item.state->rest();
  }

  // One process may be known from its journal, a copy of that, its state file and several lines of a log.
  void keep(Process process) {
    const format::Process& self = process.self;
    const auto [known, added] = index_.try_emplace(
        {std::string(process.node()), self.pid, self.start_ticks, self.started}, dossier_.processes.size());
    if (added) return dossier_.processes.push_back(std::move(process));
    Process& other = dossier_.processes[known->second];
    if (worth(process) > worth(other)) std::swap(process, other);
    other.killed = other.killed || process.killed;
    // A copy of a journal is taken before the end, and a state record may tell of it.
    if (!other.current && process.last_seen() > other.last_seen()) {
      other.self.alive = process.self.alive;
      other.self.ending = process.self.ending;
      other.self.status = process.self.status;
      other.self.ended = process.self.ended;
      other.self.asked_to_end = process.self.asked_to_end;
    }
  }

 private:
  // A copied journal says far more than a state record, so it stands unless that knows of something later.
  static std::tuple<bool, bool, size_t, uint64_t, bool, format::Nanos> worth(const Process& process) {
    uint64_t progress = process.coverage.collectives;
    for (const format::Incident& incident : process.incidents) progress += incident.flags & format::kRecovered;
    return {
        process.damage.empty(), process.current, process.incidents.size(), progress, process.origin == Origin::kJournal,
        process.last_seen()};
  }

  // Returns whether that left nothing to learn from the state record.
  bool read_journal(const Sources::Item& item, size_t newest_collectives) {
    try {
      Process process = load_journal(item.journal, item.path, newest_collectives);
      process.live = is_alive(process);
      const bool died = died_after_copy(process);
      // It may have ended since it was read, and then the record of how is there now.
      if (!process.live && process.self.ending == format::Ending::kNone && is_local(process)) {
        process = load_journal(item.journal, item.path, newest_collectives);
      }
      process.killed = died && !process.current;
      if (!process.damage.empty()) dossier_.gaps.push_back({item.path, process.damage});
      const bool enough = process.current && process.damage.empty();
      keep(std::move(process));
      return enough;
    } catch (const Unreadable& cause) {
      dossier_.gaps.push_back({item.path, cause.what()});
      return false;
    }
  }

  Dossier& dossier_;
  std::map<std::tuple<std::string, uint32_t, uint64_t, format::Nanos>, size_t> index_;
};

}  // namespace

Dossier load(const std::vector<std::string>& paths, const Progress& progress) {
  Sources sources;
  for (const std::string& path : paths) sources.add(path);
  Dossier dossier;
  dossier.gaps = std::move(sources.gaps);
  const size_t total = sources.items.size();
  const size_t newest = std::max(kFewestCollectives, kCollectiveBytes / sizeof(format::Collective) / (total + 1));
  Collector collector(dossier);
  for (size_t index = 0; index < total; ++index) {
    collector.read(sources.items[index], newest);
    if (progress) progress(index + 1, total);
  }
  for (Process& process : sources.logged) collector.keep(std::move(process));
  dossier.attempts = form_attempts(dossier.processes);
  return dossier;
}

}  // namespace ncclguard::dossier
