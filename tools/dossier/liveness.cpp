#include "dossier/liveness.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "dossier/journal.h"
#include "ncclguard/file_id.h"
#include "ncclguard/folders.h"
#include "ncclguard/trim.h"

namespace ncclguard::dossier {
namespace {

constexpr int kFieldsFromStateToStart = 19;
constexpr format::Nanos kArmingTime = kSecond / 10;
constexpr auto kLookAgain = std::chrono::milliseconds(20);

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

bool is_running_here(const format::Process& self) {
  return start_ticks_of(self.pid) == std::to_string(self.start_ticks);
}

bool was_last_seen_before_boot(const Process& process) {
  struct sysinfo system {};
  return sysinfo(&system) == 0 && process.wall(process.last_seen()) / kSecond < std::time(nullptr) - system.uptime;
}

// An older shim recorded no id. Its journal was made as the process began, and a copy at its last sign of life or
// later.
bool is_original(int file, const Process& process) {
  const format::Process& self = process.self;
  if (self.locked_file != 0) return file_id(file) == self.locked_file;
  return is_local(process) && birth_time(file) <= process.wall(std::midpoint(self.started, self.alive) + kArmingTime);
}

// Older versions set no flag. But they trimmed a journal, or bundled it as it was, only once its writer was gone.
bool is_marked_gone(const Process& process, Bytes& bytes) {
  if ((process.self.flags & format::kSeenGone) != 0) return true;
  if (process.self.locked_file != 0 || !process.current) return false;
  format::Header header{};
  bytes.read(0, &header, sizeof header);
  const bool is_trimmed = !trim::plan(header, header.file_size);
  bytes.rest();
  return is_trimmed || process.path.find("/ncclguard-bundle/") != std::string::npos;
}

// For a process in another container, whose pid means nothing here: its journal goes on changing.
bool still_writes(const Process& process) {
  const auto now = [] {
    return static_cast<format::Nanos>(std::chrono::steady_clock::now().time_since_epoch().count());
  };
  try {
    while (now() - process.self.alive < kLongestSilence) {
      if (load_journal(file_bytes(process.path), process.path, 0).self.alive != process.self.alive) return true;
      std::this_thread::sleep_for(kLookAgain);
    }
  } catch (const Unreadable&) {
    return false;
  }
  return false;
}

enum class Writer { kUnknown, kRunning, kGone };

// A writer holds a shared lock. It took that before the file had its name, so this cannot get in its way.
Writer find_writer(const Process& process) {
  std::filesystem::path path = process.path;
  if (!process.current) path.replace_filename(folders::kLockFile);
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return Writer::kUnknown;
  const bool original = is_original(file, process);
  const bool locked = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  if (!original && !locked) return Writer::kUnknown;
  // Another machine's lock may not show here.
  if (!is_local(process)) return !locked && was_last_seen_before_boot(process) ? Writer::kGone : Writer::kUnknown;
  if (is_running_here(process.self) || (locked && (!process.current || still_writes(process)))) return Writer::kRunning;
  return original ? Writer::kGone : Writer::kUnknown;
}

bool has_ended(const Process& process) { return process.self.ending > format::Ending::kExiting; }

}  // namespace

std::string start_ticks_of(uint32_t pid) {
  const std::string line = first_line(fmt::format("/proc/{}/stat", pid));
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  std::string field;
  fields >> state;
  for (int index = 0; index < kFieldsFromStateToStart; ++index) fields >> field;
  return fields && state != 'Z' && state != 'X' ? field : "";
}

bool is_local(const Process& process) {
  static const std::string boot_id = first_line("/proc/sys/kernel/random/boot_id");
  return !boot_id.empty() && process.text(process.self.boot_id) == boot_id;
}

bool parent_runs_here(const Process& process) {
  const std::string ticks = is_local(process) ? start_ticks_of(process.self.parent_pid) : "";
  return !ticks.empty() && fmt::format("{} ", process.text(process.self.ancestors))
                               .starts_with(fmt::format("{}:{} ", process.self.parent_pid, ticks));
}

Process load_with_liveness(const std::shared_ptr<Bytes>& bytes, const std::string& path, size_t newest_collectives) {
  Process process = load_journal(bytes, path, newest_collectives);
  if (has_ended(process)) return process;
  const Writer writer = find_writer(process);
  if (writer == Writer::kRunning) {
    if (process.current) process.mark_live();
    return process;
  }
  // It may have ended since it was read, and then the record of how is there now.
  if (is_local(process)) process = load_journal(bytes, path, newest_collectives);
  if (has_ended(process)) return process;
  const bool killed = (writer == Writer::kGone || is_marked_gone(process, *bytes)) &&
                      (process.self.flags & format::kMayExitUnseen) == 0;
  process.killed = killed && !process.current;
  process.current = killed && process.current;
  return process;
}

}  // namespace ncclguard::dossier
