#include "dossier/dossier.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "dossier/copies.h"
#include "dossier/liveness.h"
#include "dossier/lost_peers.h"
#include "dossier/parallel.h"
#include "dossier/sources.h"
#include "dossier/state_record.h"

namespace ncclguard::dossier {
namespace {

// All processes together keep this much of their newest collectives in memory. Of 1 GiB, that leaves enough for
// the tables and steps of 16,384 ranks, the whole journals of the suspects, and a report as JSON.
constexpr size_t kCollectiveBytes = size_t{384} << 20;
constexpr size_t kFewestCollectives = 64;

// What one process's folder holds.
struct Loaded {
  std::vector<Process> copies;
  std::vector<Gap> gaps;
};

// Returns whether that left nothing to learn from the state record.
bool read_journal(const Sources::Item& item, size_t newest_collectives, Loaded& loaded) {
  try {
    const Process& process =
        loaded.copies.emplace_back(load_with_liveness(item.journal, item.path, newest_collectives));
    if (!process.damage.empty()) loaded.gaps.push_back({item.path, process.damage});
    return process.current && process.damage.empty();
  } catch (const Unreadable& cause) {
    loaded.gaps.push_back({item.path, cause.what()});
    return false;
  }
}

Loaded read_item(const Sources::Item& item, size_t newest_collectives) {
  Loaded loaded;
  if (read_journal(item, newest_collectives, loaded) || !item.state) return loaded;
  try {
    std::string text(std::min<uint64_t>(item.state->size(), kLongestRecord), '\0');
    item.state->read(0, text.data(), text.size());
    loaded.copies.push_back(load_state_record(text, item.state_path));
  } catch (const Unreadable& cause) {
    loaded.gaps.push_back({item.state_path, cause.what()});
  }
  item.state->rest();
  return loaded;
}

std::vector<Loaded> read_items(const std::vector<Sources::Item>& items, const Progress& progress) {
  const size_t newest =
      std::max(kFewestCollectives, kCollectiveBytes / sizeof(format::Collective) / (items.size() + 1));
  std::vector<Loaded> loaded(items.size());
  std::mutex mutex;
  size_t done = 0;
  for_each_file(items.size(), [&](size_t index) {
    loaded[index] = read_item(items[index], newest);
    const std::lock_guard lock(mutex);
    if (progress) progress(++done, items.size());
  });
  return loaded;
}

}  // namespace

Dossier load(const std::vector<std::string>& paths, const Progress& progress) {
  Sources sources;
  for (const std::string& path : paths) sources.add(path);
  Dossier dossier;
  dossier.gaps = std::move(sources.gaps);
  std::map<Identity, size_t> index;
  const auto keep = [&](Process& process) {
    const auto [known, added] = index.try_emplace(identity(process), dossier.processes.size());
    if (added) return dossier.processes.push_back(std::move(process));
    merge(dossier.processes[known->second], std::move(process));
  };
  for (Loaded& loaded : read_items(sources.items, progress)) {
    std::ranges::for_each(loaded.copies, keep);
    std::ranges::move(loaded.gaps, std::back_inserter(dossier.gaps));
  }
  for (auto& [identity, logged] : sources.logged) keep(logged.process);
  dossier.attempts = form_attempts(dossier.processes);
  infer_kills(dossier);
  return dossier;
}

}  // namespace ncclguard::dossier
