// The process's settings, parsed once from the environment as it stands when the shim arms. Signal-safe.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>

#include "ncclguard/format/process.h"
#include "ncclguard/settings.h"

namespace ncclguard::options {

enum class Log : uint8_t { kWarn, kInfo, kOff };

struct Options {
  Log log = Log::kWarn;
  std::string_view dir;  // each text is followed by a NUL
  std::string_view local_dir;
  uint64_t keep_bytes = 0;
  mode_t file_mode = 0;
  mode_t folder_mode = 0;
  std::string_view job;
  std::string_view node;
  format::TagMode tags = format::TagMode::kLaunch;
  format::CanaryMode canary = format::CanaryMode::kWatch;
  uint64_t on_abort = settings::kPolicyGrace;
  uint64_t grace_ns = 0;
  bool keeps_status_zero = false;  // the user's own NCCLGUARD_GRACE=forever
  uint64_t salvage_timeout_ns = 0;
  std::string_view handler;
  uint64_t handler_timeout_ns = 0;
  int notify_signal = 0;
  uint64_t stall_ns = 0;
  bool autopsy = false;
  std::array<std::string_view, settings::kCount> chosen;  // as they were spelt; empty where the default holds
};

// By NCCLGUARD_DISABLE, or because the program is privileged and its environment is not to be trusted.
bool disabled();

// The first answer, for hooks that any thread may reach: getenv can crash beside another thread's setenv.
bool started_disabled();

// Reads the environment. A bad value gives the default.
void load();
inline constinit Options g_options;
inline const Options& get() { return g_options; }

// Calls `report` for each bad value and each unknown NCCLGUARD_* name.
void find_mistakes(void (*report)(std::string_view message));

// Writes "ncclguard: MESSAGE" to stderr as one line, unless NCCLGUARD_LOG is off. Signal-safe.
void warn(std::string_view message);

// Writes whole lines, already made printable, to stderr, unless NCCLGUARD_LOG is off.
void print(std::string_view lines);

}  // namespace ncclguard::options
