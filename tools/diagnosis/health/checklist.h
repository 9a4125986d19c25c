// What people check by hand after an NCCL error, checked from the recorded facts.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "diagnosis/finding.h"

namespace ncclguard::diagnosis {

enum class Rating { kOk, kSuspect, kNotObserved };
std::string_view name(Rating rating);  // "not observed"

enum class Topic {
  kNccl,
  kCuda,
  kTorch,
  kSettings,
  kInterfaces,
  kRdma,
  kShm,
  kMemlock,
  kHostMemory,
  kGpuMemory,
  kGpuUsers,
  kHardware,
};
inline constexpr size_t kTopicCount = 12;
std::string_view key(Topic topic);    // for JSON
std::string_view label(Topic topic);  // for Evidence

struct Item {
  Rating rating = Rating::kNotObserved;
  std::string text;
  std::string remedy;  // for a suspect that a change of configuration cures
};

class Items {
 public:
  Item& operator[](Topic topic) { return items_.at(static_cast<size_t>(topic)); }
  const Item& operator[](Topic topic) const { return items_.at(static_cast<size_t>(topic)); }

 private:
  std::array<Item, kTopicCount> items_;
};

constexpr std::array<Topic, kTopicCount> all_topics() {
  std::array<Topic, kTopicCount> topics{};
  for (size_t index = 0; index < kTopicCount; ++index) topics.at(index) = static_cast<Topic>(index);
  return topics;
}

// One process by itself, as of `moment`. `colleagues` is how many of the job's processes use its GPU, itself included.
Items check(const Place& place, format::Nanos moment, size_t colleagues);

// The parts of check().
Item check_nccl(const dossier::Process& process);
Item check_cuda(const dossier::Process& process);
Item check_torch(const dossier::Process& process);
Item check_settings(const dossier::Process& process);
Item check_interfaces(const dossier::Process& process);
Item check_rdma(const dossier::Process& process);
Item check_memlock(const dossier::Process& process);

// "2.28.9", or empty.
std::string nccl_version(const dossier::Process& process);

}  // namespace ncclguard::diagnosis
