// Writes the dossiers of a job of any size in which one rank's kernel faults, and the others wait for that rank.
//
//   planted-job FOLDER RANKS CULPRIT KERNEL
#include <cstdio>
#include <string>

#include "tools/fault_fixture.h"

namespace {

using ncclguard::testing::FaultedRank;

constexpr int kSteps = 12;
constexpr int kLaunchesPerStep = 5;

// Every launch takes a millisecond, and the first unfinished one began just before the polls stopped.
void finish_all(FaultedRank& rank, uint32_t stream) {
  const uint64_t count = rank.stream(stream).finished = rank.stream(stream).submitted;
  for (uint64_t index = 0; index < count; ++index) {
    rank.journal.at<ncclguard::format::Launch>(index).seen_finished =
        FaultedRank::kBlind - (count - index + 1) * FaultedRank::kMillisecond;
  }
}

void write_rank(const std::string& folder, int number, int size, bool faults, const std::string& kernel) {
  FaultedRank rank(faults ? 700 : 0, number, size);
  const uint32_t stream = rank.add_stream();
  for (int step = 0; step < kSteps; ++step) {
    for (int layer = 0; layer < kLaunchesPerStep; ++layer)
      rank.kernel(stream, "layer" + std::to_string(layer), 10 + layer);
    rank.all_reduce(stream, 20);
  }
  if (!faults) rank.kernel(stream, kernel, 30);
  finish_all(rank, stream);
  if (faults) {
    rank.kernel(stream, kernel, 30);
    rank.kernel(stream, "layer0", 10);
  } else {
    rank.all_reduce(stream, 20);
  }
  rank.journal.write(folder + "/rank" + std::to_string(number));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::fputs("usage: planted-job FOLDER RANKS CULPRIT KERNEL\n", stderr);
    return 2;
  }
  const int size = std::stoi(argv[2]);
  for (int rank = 0; rank < size; ++rank) write_rank(argv[1], rank, size, rank == std::stoi(argv[3]), argv[4]);
}
