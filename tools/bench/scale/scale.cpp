// Times `ncclguard report` and `ncclguard status` on large jobs whose rings are full.
//
// Written whole, 16,384 journals take 90 GiB. So older records start as holes, and each journal in whose holes the
// reader reads is then written whole. The run that counts has read no hole, so it saw what full files would show it.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <set>
#include <string_view>

#include "bench/scale/large_job.h"

namespace {

using ncclguard::bench::Failure;
using ncclguard::bench::kCollectiveRing;
using ncclguard::bench::kRanksPerNode;
using ncclguard::bench::LargeJob;

constexpr uint64_t kWrittenCollectives = 4'000'000;  // of all ranks together: more than the reader keeps
constexpr size_t kMostFilled = 512;                  // journals, of 5.6 MiB each
constexpr rlim_t kMostMemory = rlim_t{4} << 30;      // spares the machine if the reader does load them all

struct Case {
  std::string_view name;
  Failure failure;
  std::string_view verdict;  // how the report begins, or what the status says; {} is the culprit
  std::string_view verb = "report";
  bool on_network = false;
};

constexpr std::string_view kSlowStatus = "running\n  steps     100000 finished, at 3 s each\n  straggler rank {} is";

constexpr std::array kCases{
    Case{"healthy", Failure::kNone, "no"},
    Case{"stall", Failure::kStall, "rank {} stalled"},
    Case{"time-out", Failure::kTimeOut, "rank {} stalled"},
    Case{"mismatch", Failure::kMismatch, "collective mismatch on rank {}"},
    Case{"fault", Failure::kFault, "device fault on rank {}"},
    Case{"fault-on-all", Failure::kFaultOnAll, "device fault"},
    Case{"crash", Failure::kCrash, "host crash on rank {}"},
    Case{"crash-on-all", Failure::kCrashOnAll, "host crash"},
    Case{"hang", Failure::kHang, "unknown"},
    Case{"straggler", Failure::kSlow, kSlowStatus, "status"},
    Case{"waiting", Failure::kStall, "for rank {}, at train.py:88", "status"},
    Case{"straggler-on-network", Failure::kSlow, kSlowStatus, "status", true},
    Case{"waiting-on-network", Failure::kStall, "for rank {}, at train.py:88", "status", true},
};

struct Run {
  double wall_seconds = 0;
  double cpu_seconds = 0;
  long peak_mib = 0;
  std::string verdict;
  std::set<int> read_holes;  // the ranks in whose journals the reader read a hole, if that was watched
};

Run read(const char* reader, std::string_view verb, const std::string& folder, bool watch_holes) {
  const std::string output = folder + "/.report";
  const std::string holes = folder + "/.holes";
  const std::string watcher = std::filesystem::read_symlink("/proc/self/exe").string() + "-holes.so";
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) {
    const rlimit memory{kMostMemory, kMostMemory};
    setrlimit(RLIMIT_DATA, &memory);
    dup2(creat(output.c_str(), S_IRUSR | S_IWUSR), STDOUT_FILENO);
    dup2(creat(holes.c_str(), S_IRUSR | S_IWUSR), STDERR_FILENO);
    if (watch_holes) setenv("LD_PRELOAD", watcher.c_str(), 1);
    execl(reader, reader, std::string(verb).c_str(), folder.c_str(), nullptr);
    _exit(EXIT_FAILURE);
  }
  rusage used{};
  wait4(child, nullptr, 0, &used);
  const auto seconds = [](const timeval& time) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  };
  Run run{.wall_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          .cpu_seconds = seconds(used.ru_utime) + seconds(used.ru_stime),
          .peak_mib = used.ru_maxrss / 1024};
  std::ifstream text(output);
  std::getline(text, run.verdict, verb == "report" ? '\n' : '\0');
  std::ifstream paths(holes);
  for (std::string line; std::getline(paths, line);) {
    if (!line.ends_with("/journal")) {
      run.verdict = line;  // an error
    } else {
      run.read_holes.insert(std::stoi(std::filesystem::path(line).parent_path().filename()));
    }
  }
  return run;
}

// Returns whether the verdict was right, and came from no hole.
bool measure(const char* reader, const std::string& folder, const Case& test, int ranks) {
  const bool is_live = test.verb == "status";
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const LargeJob job{test.failure, ranks, is_live ? now.count() : 0, test.on_network};
  const auto home = [&](int rank) { return fmt::format("{}/scale/{}", folder, rank); };
  const uint64_t written = std::min(kCollectiveRing, kWrittenCollectives / static_cast<uint64_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) job.write(home(rank), rank, written);
  size_t filled = 0;
  Run run = read(reader, test.verb, folder, true);
  while (!run.read_holes.empty() && (filled += run.read_holes.size()) <= kMostFilled) {
    for (const int rank : run.read_holes) job.write(home(rank), rank, kCollectiveRing);
    run = read(reader, test.verb, folder, true);
  }
  const size_t place = run.verdict.find(fmt::format(fmt::runtime(test.verdict), job.culprit()));
  const bool right = run.read_holes.empty() && (is_live ? place != std::string::npos : place == 0);
  sync();  // or the disk's work on the new files is timed too
  if (right) run = read(reader, test.verb, folder, false);
  fmt::print("| {} | {} | {:.1f} s | {:.1f} s | {} MiB | {} | {} |\n", ranks, test.name, run.wall_seconds,
             run.cpu_seconds, run.peak_mib, filled, right ? "right" : "WRONG: " + run.verdict);
  std::fflush(stdout);
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5 || std::filesystem::exists(argv[2])) {
    fmt::print(stderr, "usage: scale READER NEW_FOLDER report|status|CASE RANKS...\n");
    return EXIT_FAILURE;
  }
  fmt::print("| Ranks | Case | Wall time | CPU time | Peak memory | Read whole | Verdict |\n");
  fmt::print("|---|---|---|---|---|---|---|\n");
  const std::string_view chosen = argv[3];
  int measured = 0;
  int right = 0;
  for (int index = 4; index < argc; ++index) {
    const int ranks = std::max(std::atoi(argv[index]) / kRanksPerNode, 1) * kRanksPerNode;
    for (const Case& test : kCases) {
      if (chosen != test.verb && chosen != test.name) continue;
      ++measured;
      right += measure(argv[1], argv[2], test, ranks) ? 1 : 0;
      std::filesystem::remove_all(argv[2]);
    }
  }
  if (measured == 0) fmt::print(stderr, "scale: no case is called '{}'\n", chosen);
  return measured > 0 && right == measured ? EXIT_SUCCESS : EXIT_FAILURE;
}
