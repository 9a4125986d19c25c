#include "dossier/recent.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "dossier/folders.h"
#include "ncclguard/folders.h"

namespace ncclguard::dossier {
namespace {

constexpr size_t kNewestTaken = 4;
constexpr size_t kMostOfOneJob = 256;

// A job's folder changes when a process makes its own in it.
void add_recent_jobs(const std::string& root, WallTime since, std::set<std::string>& jobs) {
  std::vector<std::pair<WallTime, std::string>> changes;
  const int folder = open(root.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  for (std::string& job : names_in(root)) {
    struct stat status {};
    if (fstatat(folder, job.c_str(), &status, 0) != 0) continue;
    const WallTime seconds = std::clamp<WallTime>(status.st_mtim.tv_sec, 0, INT64_MAX / kSecond - 1);
    changes.emplace_back(seconds * kSecond + status.st_mtim.tv_nsec, std::move(job));
  }
  close(folder);
  std::ranges::sort(changes, std::greater());
  for (size_t index = 0; index < changes.size() && (index < kNewestTaken || changes[index].first >= since); ++index)
    jobs.insert(changes[index].second);
}

// A process's folder is named after the second in which it armed.
void keep_recent(std::vector<std::string>& names, WallTime since) {
  std::string first = rfc3339(since);
  std::erase_if(first, [](char each) { return each == '-' || each == ':'; });
  std::ranges::sort(names, std::greater());
  size_t count = std::min(kNewestTaken, names.size());
  while (count < names.size() && names[count] >= first) ++count;
  names.resize(count);
}

}  // namespace

Recent recent_folders(WallTime since, std::set<std::string> jobs) {
  const std::string chosen = chosen_folder();
  std::vector<std::string> roots = fallback_folders();
  std::erase_if(roots, [&](const std::string& root) { return is_same_folder(root, chosen); });
  if (!chosen.empty() && answers(chosen)) roots.push_back(chosen);
  // A file server has a clock of its own, but a job that writes there has a folder on the node too.
  if (jobs.empty()) {
    for (const std::string& root : roots) add_recent_jobs(root, since, jobs);
  }
  Recent found;
  for (const std::string& root : roots) {
    for (const std::string& job : jobs) {
      const std::filesystem::path parent = std::filesystem::path(root) / job;
      std::vector<std::string> names = names_in(parent);
      const size_t all = names.size();
      if (job == folders::kUnlabelledJob || all > kMostOfOneJob) keep_recent(names, since);
      if (job != folders::kUnlabelledJob && names.size() < all) found.cut_jobs.insert(job);
      for (const std::string& name : names) {
        std::string folder = parent / name;
        if (root != chosen && !is_same_folder(origin_of(folder), chosen)) continue;
        if (!names_in(folder).empty()) found.folders.push_back(std::move(folder));
      }
    }
  }
  return found;
}

}  // namespace ncclguard::dossier
