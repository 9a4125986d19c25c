// The checklist's versions and settings.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "diagnosis/health/checklist.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// The number after ".so." in the name of each file.
std::vector<uint64_t> file_versions(std::string_view files) {
  constexpr std::string_view kMark = ".so.";
  std::vector<uint64_t> versions;
  for (const std::string_view file : split(files, '\n')) {
    const size_t mark = file.rfind(kMark);
    if (mark == std::string_view::npos) continue;
    if (const auto version = leading_number(file.substr(mark + kMark.size()))) versions.push_back(*version);
  }
  return versions;
}

struct Driver {
  uint64_t major = 0;  // the newest CUDA that it runs
  std::string text;
};

// A driver too old for the runtime never makes a context. Its file's name still gives its release.
Driver find_driver(const Process& process) {
  constexpr int kPerMajor = 1000;
  constexpr int kPerMinor = 10;
  struct Release {
    uint64_t first;
    uint64_t cuda;
  };
  constexpr Release kReleases[] = {{580, 13}, {525, 12}, {450, 11}, {410, 10}};

  const std::string_view release = fact_text(process, fact::kDriverRelease);
  if (!process.contexts.empty() && process.contexts.front().driver_version > 0) {
    const int version = process.contexts.front().driver_version;
    return {static_cast<uint64_t>(version / kPerMajor),
            fmt::format("driver {}{}for CUDA {}.{}", release, release.empty() ? "" : " ", version / kPerMajor,
                        version % kPerMajor / kPerMinor)};
  }
  for (const uint64_t number : file_versions(fact_text(process, fact::kDriverFiles))) {
    for (const Release& known : kReleases) {
      if (number >= known.first) return {known.cuda, fmt::format("driver {} for CUDA {}", number, known.cuda)};
    }
  }
  return {};
}

std::string_view serving_file(const Process& process) {
  for (const format::Communicator& end : process.communicators) {
    if (!process.text(end.library).empty()) return process.text(end.library);
  }
  const std::string_view files = fact_text(process, fact::kNcclFiles);
  return files.substr(0, files.find('\n'));
}

}  // namespace

std::string nccl_version(const Process& process) {
  for (const format::Communicator& end : process.communicators) {
    if (end.nccl_version > 0) return nccl_version_phrase(end.nccl_version);
  }
  const uint64_t version = fact_number(process, fact::kNcclVersion).value_or(0);
  return version != 0 && version <= std::numeric_limits<int>::max() ? nccl_version_phrase(static_cast<int>(version))
                                                                    : "";
}

Item check_nccl(const Process& process) {
  const std::string version = nccl_version(process);
  if (version.empty()) {
    return {Rating::kNotObserved, process.coverage.unseen_nccl_kernels != 0 ? "it is linked statically" : ""};
  }
  Item item{Rating::kOk, version};
  if (const std::string_view file = serving_file(process); !file.empty()) item.text += fmt::format(" from {}", file);
  for (const std::string_view plugin : split(fact_text(process, fact::kNcclPluginFiles), '\n')) {
    item.text += fmt::format(", plug-in {}", plugin);
  }
  const std::vector<std::string_view> files = split(fact_text(process, fact::kNcclFiles), '\n');
  const std::string_view shipped = fact_text(process, fact::kTorchNccl);
  if (!shipped.empty() && shipped != version) {
    item.rating = Rating::kSuspect;
    item.text += fmt::format(", but PyTorch shipped with {}", shipped);
    item.remedy = fmt::format("load NCCL {}: look at LD_LIBRARY_PATH, LD_PRELOAD and `pip list`", shipped);
  } else if (files.size() > 1) {
    item.rating = Rating::kSuspect;
    item.text += fmt::format("; {} copies are loaded: {}", files.size(), fmt::join(files, ", "));
    item.remedy = "load one copy of NCCL only";
  } else if (!shipped.empty()) {
    item.text += ", as PyTorch shipped";
  }
  return item;
}

Item check_cuda(const Process& process) {
  if (fact_text(process, fact::kDriverFiles).find("/stubs/") != std::string_view::npos) {
    return {Rating::kSuspect, "the toolkit's stub is loaded in place of the driver",
            "take the toolkit's stubs folder off LD_LIBRARY_PATH"};
  }
  const Driver driver = find_driver(process);
  if (driver.major == 0) return {};
  std::vector<uint64_t> runtimes = file_versions(fact_text(process, fact::kRuntimeFiles));
  if (const auto torch = fact_number(process, fact::kTorchCuda)) runtimes.push_back(*torch);
  if (runtimes.empty()) {
    // A runtime that is linked statically shows no version, but would have refused a driver that is too old.
    return {process.contexts.empty() ? Rating::kNotObserved : Rating::kOk, driver.text};
  }
  const uint64_t newest = *std::max_element(runtimes.begin(), runtimes.end());
  if (newest <= driver.major) return {Rating::kOk, fmt::format("{}, runtime {}", driver.text, newest)};
  return {Rating::kSuspect, fmt::format("{} is too old for runtime {}", driver.text, newest),
          fmt::format("update the driver, or install packages built for CUDA {}", driver.major)};
}

Item check_torch(const Process& process) {
  const std::string_view version = fact_text(process, fact::kTorchVersion);
  return version.empty() ? Item{} : Item{Rating::kOk, std::string(version)};
}

Item check_settings(const Process& process) {
  std::vector<std::string> words;
  for (const NamedFact& each : facts_under(process, fact::kSetting)) {
    words.push_back(fmt::format("{}={}", each.name, each.value));
  }
  const std::string text = fmt::to_string(fmt::join(words, " "));
  if (fact_text(process, fact::kSettingsRead).empty()) return {Rating::kNotObserved, text};
  return {Rating::kOk, text.empty() ? "none is set" : text};
}

}  // namespace ncclguard::diagnosis
