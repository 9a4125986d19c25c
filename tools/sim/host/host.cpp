// Preloaded after the shim, this stands in for parts of the host that a test cannot change without root.
//   HOSTSIM_INFINIBAND=FOLDER   is read in place of /sys/class/infiniband
//   HOSTSIM_SHM=SIZE,FREE       in bytes, is what statvfs says of /dev/shm
#include <dirent.h>
#include <dlfcn.h>
#include <sys/statvfs.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

constexpr std::string_view kInfiniband = "/sys/class/infiniband";

// Empty for any other path.
std::string stand_in(std::string_view path) {
  const char* folder = path.starts_with(kInfiniband) ? std::getenv("HOSTSIM_INFINIBAND") : nullptr;
  return folder != nullptr ? std::string(folder).append(path.substr(kInfiniband.size())) : std::string();
}

template <class Function>
Function* real(Function* /*like*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

char* realpath(const char* path, char* resolved) noexcept {
  const std::string other = stand_in(path);
  char* real = canonicalize_file_name(other.empty() ? path : other.c_str());
  if (real == nullptr || resolved == nullptr) return real;
  std::snprintf(resolved, PATH_MAX, "%s", real);
  std::free(real);
  return resolved;
}

DIR* opendir(const char* path) {
  static auto* const next = real(opendir, "opendir");
  const std::string other = stand_in(path);
  return next(other.empty() ? path : other.c_str());
}

int statvfs(const char* path, struct statvfs* facts) noexcept {
  static auto* const next = real(statvfs, "statvfs");
  const char* sizes = std::getenv("HOSTSIM_SHM");
  if (sizes == nullptr || std::string_view(path) != "/dev/shm") return next(path, facts);
  constexpr unsigned long kBlock = 4096;
  char* comma = nullptr;
  *facts = {.f_bsize = kBlock, .f_frsize = kBlock, .f_blocks = std::strtoull(sizes, &comma, 0) / kBlock};
  facts->f_bfree = facts->f_bavail = std::strtoull(comma + 1, nullptr, 0) / kBlock;
  return 0;
}

}  // extern "C"
