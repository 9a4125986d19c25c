#include "dossier/liveness.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "dossier/journal.h"
#include "ncclguard/folders.h"

namespace ncclguard::dossier {
namespace {

constexpr int kFieldsFromStateToStart = 19;
constexpr auto kLookAgain = std::chrono::milliseconds(20);

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

enum class Found { kNothing, kZombie, kRunning };

Found find_in_proc(const format::Process& self) {
  const std::string line = first_line(fmt::format("/proc/{}/stat", self.pid));
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  std::string field;
  fields >> state;
  for (int index = 0; index < kFieldsFromStateToStart; ++index) fields >> field;
  if (!fields || field != std::to_string(self.start_ticks)) return Found::kNothing;
  return state == 'Z' || state == 'X' ? Found::kZombie : Found::kRunning;
}

// A writer holds a shared lock. It took that before the journal had its name, so this cannot get in its way.
bool is_unlocked(const std::string& journal) {
  const int file = open(journal.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  const bool unlocked = flock(file, LOCK_EX | LOCK_NB) == 0;
  close(file);
  return unlocked;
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

}  // namespace

bool is_local(const Process& process) {
  static const std::string boot_id = first_line("/proc/sys/kernel/random/boot_id");
  return !boot_id.empty() && process.text(process.self.boot_id) == boot_id;
}

bool is_alive(const Process& process) {
  const format::Process& self = process.self;
  if (!process.current || self.ending > format::Ending::kExiting || !is_local(process)) return false;
  const Found found = find_in_proc(self);
  return found == Found::kNothing ? !is_unlocked(process.path) && still_writes(process) : found == Found::kRunning;
}

bool died_after_copy(const Process& process) {
  return !process.current && is_local(process) && find_in_proc(process.self) != Found::kRunning &&
         is_unlocked(std::filesystem::path(process.path).replace_filename(folders::kLockFile));
}

}  // namespace ncclguard::dossier
