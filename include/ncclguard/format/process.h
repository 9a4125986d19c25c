// Who wrote a journal, and how that process ended.
#pragma once

#include "ncclguard/format/layout.h"

namespace ncclguard::format {

// Beside the journal, in a process's folder.
inline constexpr const char* kSummaryFile = "summary.txt";
inline constexpr const char* kStateFile = "state.json";

enum class Ending : uint32_t {
  kNone,      // still running, or killed without warning
  kExiting,   // an exit call began; `status` is what it was given
  kExited,    // `status` is the exit status
  kSignaled,  // `status` is the fatal signal. One from outside, such as SIGTERM, is no incident.
};

enum class TagMode : uint8_t { kLaunch, kExact, kCollective };
enum class CanaryMode : uint8_t { kWatch, kStrict, kOff };

inline constexpr uint32_t kSimulated = 1;  // the driver is the test simulator
inline constexpr uint32_t kCompacted = 2;  // a clean exit left only the newest records of each ring
inline constexpr uint32_t kSnapshot = 4;   // taken while the process ran, so its age says nothing about the process
inline constexpr uint32_t kReplaced = 8;   // it called exec, which is recorded as an exit with status 0
inline constexpr uint32_t kSeenGone = 16;  // set by one who saw that the writer was gone, so it holds in any copy
inline constexpr uint32_t kMayExitUnseen = 32;  // the program exits past the C library, as Go does
inline constexpr uint32_t kWorker = 64;  // its parent runs the same program, and made it by fork or multiprocessing

// `ncclguard run` adds a word for its command to this variable: PID:START_TICKS:BOOT, with the start of the boot id.
inline constexpr const char* kRunVariable = "NCCLGUARD_RUN";

struct Process {
  static constexpr SectionKind kSection = SectionKind::kProcess;
  uint32_t pid;
  uint32_t parent_pid;
  uint64_t start_ticks;    // from /proc/PID/stat; with pid and boot_id it tells whether the process still lives
  int64_t wall_offset_ns;  // CLOCK_REALTIME less CLOCK_MONOTONIC
  Nanos started;
  Nanos alive;  // refreshed ten times a second
  Nanos ended;
  Ending ending;
  int32_t status;
  int32_t rank;  // the launcher's; this and the next three are -1 where it gave none
  int32_t world_size;
  int32_t local_rank;
  int32_t restart_count;
  Text job;
  Text node;
  Text boot_id;
  Text program;  // the executable's path, without arguments
  Text directory;
  Text shim_version;
  uint32_t flags;
  TagMode tags;
  CanaryMode canary;
  uint16_t padding;
  uint64_t resident_bytes;      // within a second of `alive`
  uint64_t memory_limit_bytes;  // the cgroup's; 0 for none
  int32_t oom_kills_at_start;  // the cgroup's count of processes killed for memory; this and the next are -1 if unknown
  int32_t oom_kills;           // within a second of `alive`, and read again as the process ends
  Nanos asked_to_end;          // when a handler of the program's last began to run for SIGTERM; 0 for never
  Nanos signaled;              // the same for any other signal from outside, which is `signal`
  int32_t signal;
  uint32_t rounds_after_signal;  // how often it went through its loop of GPU work between `signaled` and its exit
  // The pid that sent the last signal from outside, fatal or caught. 0 for the kernel or another pid namespace.
  uint32_t signal_sender;
  uint32_t padding2;
  uint64_t locked_file;  // file_id of the file that the writer keeps locked: the live journal, or else the lock file
  // These three are lists, with a space between the words.
  Text runs;          // kRunVariable: the commands of `ncclguard run` that it stems from, the innermost first
  Text ancestors;     // PID:START_TICKS of its parent, of that one's parent and so on, and of its session's leader
  Text dismissed;     // the pids of watched descendants that it sent SIGTERM, SIGKILL or SIGINT unasked
  uint32_t stall_ms;  // NCCLGUARD_STALL
  Nanos unlisted_dismissal;  // when it last did so after that list was full
};

// The newest value that the program gave a key through the C API.
struct Annotation {
  static constexpr SectionKind kSection = SectionKind::kAnnotations;
  Nanos time;
  char key[32];  // this and `value` are padded with NULs, and have none when full
  char value[88];
};

static_assert(sizeof(Process) == 192 && sizeof(Annotation) == 128);

}  // namespace ncclguard::format
