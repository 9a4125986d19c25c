// Writes the dossiers of a large job in which one rank has stalled, and times `ncclguard report` on them.
//
// Journals are sparse files whose ring of collectives has its real size. Only its newest records are written: at
// least as many as the reader takes from each rank of the largest job.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/journal_builder.h"

namespace {

using namespace ncclguard;
using dossier::kSecond;

constexpr int kRanksPerNode = 8;
constexpr uint64_t kRingSize = 16384;
constexpr uint64_t kWrittenSteps = 86;
constexpr uint64_t kSteps = 100'000;
constexpr uint64_t kGroups = 3;  // each step uses the world, the node, and the ranks in the same place on all nodes
constexpr int kFacts = 60;
constexpr int32_t kFloat32 = 7;
constexpr format::Nanos kStall = 120 * kSecond;

void add_collectives(testing::JournalBuilder& journal, bool stalled) {
  const format::Site site = journal.site("train.py", 88, "step");
  const uint64_t finished = kSteps * kGroups;
  const uint64_t called = stalled ? finished : finished + 1;
  for (uint64_t seq = finished - kWrittenSteps * kGroups + 1; seq <= called; ++seq) {
    const uint64_t number = (seq - 1) / kGroups + 1;
    const auto serial = static_cast<uint32_t>((seq - 1) % kGroups + 1);
    journal.add(
        format::Collective{.seq = seq,
                           .time = seq * kSecond,
                           .group = seq,
                           .number = number,
                           .hash = number,
                           .count = 1 << 20,
                           .communicator = serial,
                           .datatype = kFloat32,
                           .peer = -1,
                           .site = site,
                           .stream = 1,
                           .ordinal = seq,
                           .digest = number,
                           .checked = seq <= finished ? seq * kSecond + 1 : 0,
                           .state = format::CollectiveState::kLaunched,
                           .element_bytes = sizeof(float),
                           .checks = seq <= finished ? format::bit(format::Check::kOutputCanary) : uint16_t{0}});
    format::Communicator& end = journal.at<format::Communicator>(serial - 1);
    end.collectives = end.hash = number;
  }
  journal.capacity(format::SectionKind::kCollectives, kRingSize);
  journal.coverage.collectives = called;
  journal.self.alive = called * kSecond + 2 * kStall;
  journal.add(format::Stream{.id = 1, .context = 1, .submitted = called, .tagged = called, .finished = finished});
  if (!stalled) journal.add(format::Incident{.time = called * kSecond + kStall, .kind = format::IncidentKind::kStall});
}

void write_rank(const std::string& folder, int rank, int ranks, bool stalled) {
  testing::JournalBuilder journal(rank, ranks);
  const int node = rank / kRanksPerNode;
  const int place = rank % kRanksPerNode;
  journal.self.job = journal.text("scale");
  journal.self.node = journal.text(fmt::format("node-{}", node));
  journal.self.wall_offset_ns += node % 7 * kSecond;
  journal.add(format::Context{.id = 1, .device = place});
  const std::array<std::array<int, 3>, kGroups> groups{
      {{1, rank, ranks}, {100 + node, place, kRanksPerNode}, {2 + place, node, ranks / kRanksPerNode}}};
  uint32_t serial = 0;
  for (const auto& [id, own_place, size] : groups) {
    journal.add(format::Communicator{.serial = ++serial,
                                     .state = format::CommunicatorState::kReady,
                                     .id = static_cast<uint64_t>(id),
                                     .rank = own_place,
                                     .size = size,
                                     .context = 1});
  }
  for (int fact = 0; fact < kFacts; ++fact)
    journal.fact(fmt::format("env.NCCL_SETTING_{}", fact), fmt::format("value of setting {}", fact));
  add_collectives(journal, stalled);
  journal.write(fmt::format("{}/scale/r{}", folder, rank));
}

// Returns whether the verdict was right.
bool measure(const char* reader, const std::string& folder, int ranks, int culprit) {
  const std::string output = folder + "/report";
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) {
    dup2(creat(output.c_str(), S_IRUSR | S_IWUSR), STDOUT_FILENO);
    execl(reader, reader, "report", folder.c_str(), nullptr);
    _exit(EXIT_FAILURE);
  }
  rusage used{};
  wait4(child, nullptr, 0, &used);
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  const auto seconds = [](const timeval& time) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  };
  std::stringstream report;
  report << std::ifstream(output).rdbuf();
  const std::string text = report.str();
  const bool right = text.starts_with(fmt::format("rank {} stalled", culprit));
  fmt::print("| {} | {:.1f} s | {:.1f} s | {} MiB | {} | {} |\n", ranks, wall.count(),
             seconds(used.ru_utime) + seconds(used.ru_stime), used.ru_maxrss / 1024,
             std::count(text.begin(), text.end(), '\n'), right ? "right" : "WRONG: " + text);
  std::fflush(stdout);
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4 || std::filesystem::exists(argv[2])) {
    fmt::print(stderr, "usage: scale READER NEW_FOLDER RANKS...\n");
    return EXIT_FAILURE;
  }
  fmt::print("| Ranks | Wall time | CPU time | Peak memory | Lines | Verdict |\n|---|---|---|---|---|---|\n");
  bool all_right = true;
  for (int index = 3; index < argc; ++index) {
    const int ranks = std::max(std::atoi(argv[index]) / kRanksPerNode, 1) * kRanksPerNode;
    const int culprit = ranks * 2 / 3;
    for (int rank = 0; rank < ranks; ++rank) write_rank(argv[2], rank, ranks, rank == culprit);
    all_right &= measure(argv[1], argv[2], ranks, culprit);
    std::filesystem::remove_all(argv[2]);
  }
  return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
