// Makes every folder whose path holds "/network" look like NFS to the shim, and lets it misbehave.
#pragma once

#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

namespace network {

inline std::atomic<bool> g_silent{false};
inline std::atomic<void (*)()> g_on_write{nullptr};

inline bool reach(int folder) {
  char path[PATH_MAX]{};
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
  const bool remote = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/network") != nullptr;
  while (remote && g_silent) pause();
  return remote;
}

}  // namespace network

// NOLINTBEGIN(misc-definitions-in-headers): they stand in for the C library's, in one program
extern "C" int fstatfs(int folder, struct statfs* system) noexcept {
  constexpr int kNfs = 0x6969;
  const int result = static_cast<int>(syscall(SYS_fstatfs, folder, system));
  if (network::reach(folder)) system->f_type = kNfs;
  return result;
}

extern "C" int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
  if (const auto act = network::g_on_write.load(); network::reach(to_folder) && act != nullptr) act();
  return static_cast<int>(syscall(SYS_renameat2, from_folder, from, to_folder, to, 0));
}
// NOLINTEND(misc-definitions-in-headers)
