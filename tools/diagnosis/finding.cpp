#include "diagnosis/finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ncclguard/fnv1a.h"

namespace ncclguard::diagnosis {

std::string_view name(Kind kind) {
  constexpr std::array<std::string_view, kKindCount> kNames{
      "none",     "device_fault", "buffer_corruption", "nonfinite_input", "collective_mismatch",
      "deadlock", "rank_died",    "rank_stalled",      "nccl_error",      "network",
      "hardware", "host_crash",   "terminated",        "unknown"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view name(Confidence confidence) {
  constexpr std::array<std::string_view, 3> kNames{"proved", "likely", "unknown"};
  return kNames.at(static_cast<size_t>(confidence));
}

std::string_view name(Action action) {
  constexpr std::array<std::string_view, 6> kNames{"none", "fix_code", "fix_config", "retry", "drain", "investigate"};
  return kNames.at(static_cast<size_t>(action));
}

// Users keep signatures and compare them across versions, so they must never change.
std::string signature(const Finding& finding) {
  return fmt::format("{:016x}", fnv1a(fmt::format("{}\n{}", name(finding.kind), finding.identity)));
}

std::vector<int> ranks(const Finding& finding) {
  std::vector<int> blamed;
  for (const Place& place : finding.where) {
    if (place.rank != dossier::kNoRank) blamed.push_back(place.rank);
  }
  std::sort(blamed.begin(), blamed.end());
  blamed.erase(std::unique(blamed.begin(), blamed.end()), blamed.end());
  return blamed;
}

const format::Context* gpu_of(const Place& place) {
  if (place.process == nullptr || place.process->contexts.empty()) return nullptr;
  if (const format::Context* named = place.process->context(place.context)) return named;
  // A rank often touches GPU 0 on its way to its own.
  for (const format::Communicator& end : place.process->communicators) {
    if (const format::Context* joined = place.process->context(end.context)) return joined;
  }
  return &place.process->contexts.front();
}

}  // namespace ncclguard::diagnosis
