#include <dlfcn.h>

#include <algorithm>
#include <set>

#include "callsite/forks.h"
#include "health/facts_files.h"
#include "health/facts_host.h"
#include "ncclguard/format/facts.h"
#include "safe/files.h"

namespace ncclguard::health {
namespace {

namespace fact = format::fact;

constexpr size_t kLongestMaps = 16 << 20;
constexpr size_t kLongestMetadata = 1 << 20;  // the licence may come before the requirements
constexpr size_t kMostFiles = 4;              // of one library

std::string_view parent(std::string_view path) { return path.substr(0, path.rfind('/')); }

// From /proc rather than from the loader, whose lock a thread of the job may hold. Links are already resolved there.
std::set<std::string> mapped_libraries() {
  std::set<std::string> paths;
  const std::string maps = read_start("/proc/self/maps", kLongestMaps);
  for (std::string_view rest = maps; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const size_t path = line.find('/');
    if (path != std::string_view::npos && safe::base_name(line).starts_with("lib")) paths.emplace(line.substr(path));
  }
  return paths;
}

bool is_nccl_plugin(std::string_view name) {
  return name.starts_with("libnccl-net") || name.starts_with("libnccl-tuner") || name.starts_with("libnccl-profiler");
}

// A wheel may carry a library under a name with a hash in it, such as libcudart-d0da41ae.so.11.0.
bool is_library(std::string_view name, std::string_view stem) {
  if (!name.starts_with(stem) || is_nccl_plugin(name)) return false;
  name.remove_prefix(stem.size());
  return name.starts_with(".so") || name.starts_with('-');
}

template <class Predicate>
std::string files_where(const std::set<std::string>& paths, Predicate wanted) {
  std::string lines;
  size_t count = 0;
  for (const std::string& path : paths) {
    if (wanted(safe::base_name(path)) && count++ < kMostFiles) lines += (lines.empty() ? "" : "\n") + path;
  }
  return lines;
}

std::string files_of(const std::set<std::string>& paths, std::string_view stem) {
  return files_where(paths, [stem](std::string_view name) { return is_library(name, stem); });
}

// The first quoted text on the line of version.py that sets this name.
std::string_view python_value(std::string_view source, std::string_view name) {
  const std::string_view line = line_after(source, name);
  const size_t open = line.find_first_of("'\"");
  if (open == std::string_view::npos) return {};
  return line.substr(open + 1, line.find(line[open], open + 1) - open - 1);
}

// From a line such as `Requires-Dist: nvidia-nccl-cu12==2.21.5; platform_system == "Linux"`.
std::string_view pinned_nccl(std::string_view metadata) {
  std::string_view line = line_after(metadata, "Requires-Dist: nvidia-nccl-");
  line = line.substr(0, line.find(';'));
  const size_t pin = line.find("==");
  if (pin == std::string_view::npos) return {};
  line.remove_prefix(pin + 2);
  return line.substr(0, line.find_first_not_of("0123456789."));
}

// `library` is PACKAGES/torch/lib/libtorch_cuda.so.
void record_torch(FactWriter& facts, std::string_view library) {
  const std::string package(parent(parent(library)));
  const std::string source = read_start(package + "/version.py");
  const std::string version(python_value(source, "__version__"));
  if (version.empty()) return;
  facts.set(fact::kTorchVersion, version);
  facts.set(fact::kTorchCuda, python_value(source, "cuda"));
  // The default wheels leave "+cu130" out of their own version.
  for (const std::string& named : {version, version.substr(0, version.find('+'))}) {
    std::string path = package;
    path.append("-").append(named).append(".dist-info/METADATA");
    const std::string metadata = read_start(path, kLongestMetadata);
    if (metadata.empty()) continue;
    facts.set(fact::kTorchNccl, pinned_nccl(metadata));
    return;
  }
}

// For a process that fails before it has a communicator. The library is loaded already, and stays as it was.
void record_nccl_version(FactWriter& facts, const std::string& path) {
  const callsite::BetweenForks between_forks(callsite::BetweenForks::IfForking::kWait);
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"));
  if (int version = 0; get_version != nullptr && get_version(&version) == 0) facts.set(fact::kNcclVersion, version);
  dlclose(library);
}

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

}  // namespace

void record_libraries(FactWriter& facts) {
  const std::set<std::string> paths = mapped_libraries();
  if (paths.empty()) return;
  const std::string nccl = files_of(paths, "libnccl");
  facts.set(fact::kNcclFiles, nccl);
  facts.set(fact::kNcclPluginFiles, files_where(paths, is_nccl_plugin));
  facts.set(fact::kDriverFiles, files_of(paths, "libcuda"));
  facts.set(fact::kRuntimeFiles, files_of(paths, "libcudart"));
  const std::string torch = files_of(paths, "libtorch_cuda");
  if (!torch.empty()) record_torch(facts, first_line(torch));
  if (!nccl.empty()) record_nccl_version(facts, first_line(nccl));
}

}  // namespace ncclguard::health
