#include "runtime/cgroup.h"

#include <algorithm>

#include "safe/files.h"
#include "safe/writer.h"

namespace ncclguard::runtime {
namespace {

using Path = safe::Buffer<512>;

struct Version {
  std::string_view line;  // what precedes the group's path in /proc/self/cgroup
  const char* mount;
  const char* limit;
  const char* events;
};
constexpr Version kVersions[] = {
    {":memory:/", "/sys/fs/cgroup/memory/", "/memory.limit_in_bytes", "/memory.oom_control"},
    {"0::/", "/sys/fs/cgroup/", "/memory.max", "/memory.events"},
};

// The first version spells "no limit" as a huge number.
constexpr int64_t kNoLimit = int64_t{1} << 62;

constinit Path g_events;

// The rest of the line that holds `start`.
std::optional<std::string_view> after(std::string_view text, std::string_view start) {
  const size_t at = text.find(start);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + start.size());
  return std::string_view(text.data(), std::min(text.find('\n'), text.size()));
}

// In a container the mount's root may be the group itself, and its path then names nothing.
int64_t tightest_limit(const Version& version, std::string_view group) {
  int64_t tightest = kNoLimit;
  for (;;) {
    Path path;
    path << version.mount << group << version.limit;
    char value[32];
    const int64_t limit = safe::leading_number(safe::read_file(path.c_str(), value)).value_or(kNoLimit);
    if (limit < tightest || oom_kills() < 0) g_events.clear() << version.mount << group << version.events;
    tightest = std::min(tightest, limit);
    if (group.empty()) return tightest;
    const size_t slash = group.rfind('/');
    group = {group.data(), slash == std::string_view::npos ? 0 : slash};
  }
}

}  // namespace

uint64_t find_memory_cgroup() {
  char buffer[2048];
  const std::string_view groups = safe::read_file("/proc/self/cgroup", buffer);
  for (const Version& version : kVersions) {
    const std::optional<std::string_view> group = after(groups, version.line);
    if (!group) continue;
    const int64_t limit = tightest_limit(version, *group);
    return limit < kNoLimit ? static_cast<uint64_t>(limit) : 0;
  }
  return 0;
}

int32_t oom_kills() {
  char buffer[256];
  const std::string_view count = after(safe::read_file(g_events.c_str(), buffer), "\noom_kill ").value_or("");
  return static_cast<int32_t>(safe::leading_number(count).value_or(-1));
}

}  // namespace ncclguard::runtime
