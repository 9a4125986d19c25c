#include "bench/scale/large_job.h"

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "bench/scale/state_file.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "support/journal_builder.h"

namespace ncclguard::bench {
namespace {

using dossier::kSecond;
using format::IncidentKind;
using format::SectionKind;

constexpr uint64_t kLaunchRing = 32768;
constexpr uint64_t kMemoryRing = 4096;
constexpr uint64_t kStackRing = 4096;
constexpr uint64_t kFactRing = 1024;
constexpr uint64_t kGroups = 3;  // each step uses the world, the node, and the ranks in the same place on all nodes
constexpr uint64_t kFinished = 100'000 * kGroups;
constexpr int kSteadyFacts = 30;
constexpr int32_t kFloat32 = 7;
constexpr format::Nanos kLastCall = (kFinished + 1) * kSecond;
constexpr format::Nanos kWait = 600 * kSecond;

// As deep as a framework's.
format::Site deep_site(testing::JournalBuilder& journal) {
  constexpr int kLibraryFrames = 16;
  format::Site site = journal.site("train.py", 88, "step", journal.site("train.py", 140, "<module>"));
  for (int depth = 0; depth < kLibraryFrames; ++depth) {
    site = journal.site(fmt::format("/venv/lib/python3.12/site-packages/torch/module{}.py", depth / 2), 100 + depth,
                        fmt::format("function{}", depth), site);
  }
  return site;
}

class RankWriter {
 public:
  RankWriter(const LargeJob& job, int rank)
      : journal(rank, job.ranks),
        failure_(job.failure),
        culprit_(rank == job.culprit()),
        faulted_(failure_ == Failure::kFaultOnAll || (failure_ == Failure::kFault && culprit_)),
        site_(deep_site(journal)) {
    const bool absent = culprit_ && failure_ != Failure::kMismatch && failure_ != Failure::kHang;
    called_ = kFinished + (failure_ <= Failure::kSlow || absent || faulted_ ? 0 : 1);
    const int node = rank / kRanksPerNode;
    const int place = rank % kRanksPerNode;
    journal.self.job = journal.text("scale");
    journal.self.node = journal.text(fmt::format("node-{}", node));
    if (job.now != 0) {
      journal.self.wall_offset_ns = job.now - static_cast<int64_t>(kLastCall + kWait);
      journal.self.locked_file = 1;  // another machine's
    }
    journal.self.wall_offset_ns += node % 7 * kSecond;
    format::Context& gpu = journal.add(format::Context{.id = 1, .device = place});
    std::memcpy(gpu.uuid, &journal.self.pid, sizeof journal.self.pid);
    const std::array<std::array<int, 3>, kGroups> groups{
        {{1, rank, job.ranks}, {100 + node, place, kRanksPerNode}, {2 + place, node, job.ranks / kRanksPerNode}}};
    uint32_t serial = 0;
    for (const auto& [id, own_place, size] : groups) {
      journal.add(format::Communicator{.serial = ++serial,
                                       .state = format::CommunicatorState::kReady,
                                       .id = static_cast<uint64_t>(id),
                                       .rank = own_place,
                                       .size = size,
                                       .context = 1});
    }
  }

  // As many keys as on a real node, of which a few change all the time.
  void add_facts() {
    const std::string gpu = "gpu." + dossier::gpu_uuid(journal.at<format::Context>(0));
    const std::array<format::Text, 4> changing{journal.text(gpu + ".memory_free"), journal.text(gpu + ".pcie_replays"),
                                               journal.text("host.memory_free"), journal.text("host.shm_free")};
    for (uint64_t index = 0; index < kFactRing - kSteadyFacts; ++index) {
      journal.add(format::Fact{.time = index * kSecond,
                               .key = changing[index % changing.size()],
                               .value = journal.text(std::to_string((uint64_t{1} << 36) + index))});
    }
    for (int fact = 0; fact < kSteadyFacts; ++fact) {
      journal.fact(fmt::format("env.NCCL_SETTING_{}", fact), fmt::format("the value of setting number {}", fact));
    }
  }

  // Each collective follows one kernel of the program's own.
  void add_work(uint64_t collectives) {
    const format::Text kernel = journal.text("scale_rows");
    const format::Text nccl_kernel = journal.text("ncclDevKernel_AllReduce_Sum_f32_RING_LL");
    for (uint64_t seq = called_ - collectives + 1; seq <= called_; ++seq) {
      add_collective(seq);
      if (collectives < kCollectiveRing && seq < called_) continue;
      add_launch(2 * seq - 1, kernel, 0);
      add_launch(2 * seq, nccl_kernel, seq);
      journal.add(format::Memory{.seq = seq, .time = seq * kSecond, .address = seq << 21, .bytes = 1 << 21});
      journal.add(format::ThreadStack{.seq = seq,
                                      .time = seq * kSecond + (seq == called_ ? kWait / 2 : 0),
                                      .tid = journal.self.pid,
                                      .flags = format::kMainThread,
                                      .site = site_});
    }
    const uint64_t launched = 2 * called_ + (faulted_ ? 1 : 0);
    if (faulted_) add_launch(launched, kernel, 0);
    journal.capacity(SectionKind::kCollectives, kCollectiveRing);
    journal.capacity(SectionKind::kLaunches, kLaunchRing);
    journal.capacity(SectionKind::kMemory, kMemoryRing);
    journal.capacity(SectionKind::kThreadStacks, kStackRing);
    journal.coverage.collectives = called_;
    journal.coverage.kernels = launched;
    journal.add(format::Stream{.id = 1,
                               .context = 1,
                               .submitted = launched,
                               .tagged = launched,
                               .finished = called_ > kFinished ? launched - 1 : 2 * kFinished,
                               .polled = kLastCall + (faulted_ ? kSecond : kWait),
                               .moved = kLastCall});
  }

  void add_steps() {
    constexpr uint64_t kSteps = kFinished / kGroups;
    constexpr format::Micros kLength = kGroups * kSecond / 1000;
    for (const uint64_t stride : format::kStepStrides) {
      for (uint64_t age = 0; age < std::min(format::kStepsPerStride, kSteps / stride); ++age) {
        const uint64_t number = (kSteps / stride - age) * stride;
        const auto jitter =
            static_cast<format::Micros>((number * 7919 + uint64_t{journal.self.pid} * 104'729) % (kLength / 50));
        const format::Micros waited = kLength / (failure_ == Failure::kSlow && culprit_ ? 10 : 4) + jitter;
        journal.add(format::Step{number, number * kGroups * kSecond, kLength, waited, kLength / 100, kLength / 2});
      }
    }
    journal.add(format::Pace{.steps = kSteps, .ended = kFinished * kSecond, .length = kLength, .links = {1, 2, 3}});
  }

  void add_end() {
    journal.self.alive = kLastCall + kWait;
    if (failure_ == Failure::kNone) return end(format::Ending::kExited, 0, kLastCall);
    if (failure_ == Failure::kSlow) {
      journal.at<format::Stream>(0).moved = journal.self.alive;
      return;
    }
    if (faulted_) {
      format::Context& gpu = journal.at<format::Context>(0);
      gpu.error = vendor::kIllegalAddress;
      gpu.error_time = gpu.blind = kLastCall + kSecond;
      journal.add(
          format::Incident{.time = gpu.error_time, .kind = IncidentKind::kFault, .code = gpu.error, .context = 1});
      return end(format::Ending::kExited, 1, kLastCall + 2 * kSecond);
    }
    if (failure_ == Failure::kCrashOnAll || (failure_ == Failure::kCrash && culprit_)) {
      journal.add(format::Incident{.time = kLastCall, .kind = IncidentKind::kSignal, .code = SIGSEGV, .site = site_});
      return end(format::Ending::kSignaled, SIGSEGV, kLastCall);
    }
    if (failure_ == Failure::kCrash) {
      journal.add(format::Incident{.time = kLastCall + kSecond,
                                   .kind = IncidentKind::kNcclError,
                                   .code = vendor::kRemoteError,
                                   .message = journal.text("socketProgress: Connection closed by remote peer"),
                                   .communicator = 1});
      return end(format::Ending::kExited, 1, kLastCall + 2 * kSecond);
    }
    if (called_ == kFinished) return;
    journal.add(format::Incident{.time = kLastCall + kWait / 2, .kind = IncidentKind::kStall});
    if (failure_ == Failure::kStall) return;
    journal.add(format::Incident{.time = kLastCall + kWait,
                                 .kind = IncidentKind::kAbort,
                                 .flags = format::kByWatchdog,
                                 .stream = 1,
                                 .ordinal = 2 * called_,
                                 .collective = called_});
    end(format::Ending::kSignaled, SIGABRT, kLastCall + kWait);
  }

  testing::JournalBuilder journal;

 private:
  void end(format::Ending ending, int status, format::Nanos time) {
    journal.self.ending = ending;
    journal.self.status = status;
    journal.self.alive = journal.self.ended = time;
  }

  void add_collective(uint64_t seq) {
    const uint64_t number = (seq - 1) / kGroups + 1;
    const auto serial = static_cast<uint32_t>((seq - 1) % kGroups + 1);
    const bool finished = seq <= kFinished;
    const uint64_t odd = !finished && culprit_ && failure_ == Failure::kMismatch ? 1 : 0;
    journal.add(format::Collective{.seq = seq,
                                   .time = seq * kSecond,
                                   .group = seq,
                                   .number = number,
                                   .hash = number + odd,
                                   .count = (1 << 20) + odd,
                                   .communicator = serial,
                                   .datatype = kFloat32,
                                   .peer = -1,
                                   .site = site_,
                                   .stream = 1,
                                   .ordinal = 2 * seq,
                                   .digest = number,
                                   .checked = finished ? seq * kSecond + 1 : 0,
                                   .state = format::CollectiveState::kLaunched,
                                   .element_bytes = sizeof(float),
                                   .checks = finished ? format::bit(format::Check::kOutputCanary) : uint16_t{0}});
    auto& comm = journal.at<format::Communicator>(serial - 1);
    comm.collectives = number;
    comm.hash = number + odd;
  }

  void add_launch(uint64_t seq, format::Text name, uint64_t collective) {
    const auto flags = static_cast<uint16_t>(format::kTagged | (collective != 0 ? format::kNcclKernel : 0));
    journal.add(format::Launch{.seq = seq,
                               .time = (seq + 1) / 2 * kSecond,
                               .ordinal = seq,
                               .stream = 1,
                               .name = name,
                               .site = site_,
                               .flags = flags,
                               .collective = collective});
  }

  Failure failure_;
  bool culprit_;
  bool faulted_;
  format::Site site_;
  uint64_t called_ = 0;
};

}  // namespace

void LargeJob::write(const std::string& folder, int rank, uint64_t collectives) const {
  RankWriter writer(*this, rank);
  writer.add_facts();
  writer.add_work(collectives);
  writer.add_steps();
  writer.add_end();
  if (!on_network) return writer.journal.write(folder);
  std::filesystem::create_directories(folder);
  std::ofstream(folder + "/" + format::kStateFile) << state_file_of(writer.journal.load());
}

}  // namespace ncclguard::bench
