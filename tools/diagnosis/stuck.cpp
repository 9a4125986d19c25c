#include "diagnosis/stuck.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "diagnosis/fate.h"
#include "diagnosis/waits.h"

namespace ncclguard::diagnosis {
namespace {

using format::IncidentKind;

// An abort of its communicators after this long a wait is a time-out; a sooner one is clean-up after something else.
constexpr format::Nanos kShortestTimeOut = 2 * dossier::kSecond;
// The same for a program that just exits with an error.
constexpr format::Nanos kShortestOwnTimeOut = 10 * dossier::kSecond;
// A kernel at the head of a stream for less than this is only slow.
constexpr format::Nanos kLongKernel = dossier::kSecond / 2;

}  // namespace

format::Nanos stuck_time(const dossier::Process& process, const Waits& waits) {
  if (fate(process) == Fate::kFinished) return 0;
  for (const format::Incident& incident : process.incidents) {
    if ((incident.flags & format::kRecovered) != 0) continue;
    if (incident.kind == IncidentKind::kStall || is_giving_up(process, incident)) return incident.time;
  }
  const bool aborted = cut_off_time(process) != 0;
  const format::Nanos cut_off = aborted                          ? cut_off_time(process)
                                : fate(process) == Fate::kFailed ? process.self.ended
                                                                 : 0;
  const auto own = waits.waiting.find(&process);
  if (cut_off == 0 || own == waits.waiting.end()) return 0;
  for (const size_t index : own->second) {
    const format::Nanos since = waits.all[index].party(process).since();
    if (since < cut_off && cut_off - since >= (aborted ? kShortestTimeOut : kShortestOwnTimeOut)) return cut_off;
  }
  return 0;
}

const format::Launch* stuck_kernel(const dossier::Process& process) {
  const format::Launch* oldest = nullptr;
  for (const format::Stream& stream : process.streams) {
    const format::Launch& held = stream.held;
    const bool own_work =
        held.kind == format::LaunchKind::kKernel && held.collective == 0 && (held.flags & format::kNcclKernel) == 0;
    if (held.ordinal == 0 || !own_work || process.finished(stream.id, held.ordinal)) continue;
    if (stream.polled < std::max(stream.moved, held.time) + kLongKernel) continue;
    if (oldest == nullptr || held.time < oldest->time) oldest = &held;
  }
  return oldest;
}

bool waits_for_peers(std::string_view kernel) {
  // DeepEP, NVSHMEM, pplx, Transformer Engine, PyTorch's symmetric memory, and the all-reduces of inference servers.
  constexpr std::array<std::string_view, 11> kMarks{
      "deep_ep", "nvshmem",   "pplx",       "userbuffers", "symmetric_memory", "multimem", "cross_device_reduce",
      "mscclpp", "allreduce", "all_reduce", "alltoall"};
  std::string lower(kernel);
  for (char& each : lower) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return !lower.starts_with("nccl") && lower.find("nccldevkernel") == std::string::npos &&
         std::any_of(kMarks.begin(), kMarks.end(),
                     [&](std::string_view mark) { return lower.find(mark) != std::string::npos; });
}

const format::Thread* thread_in_call(const dossier::Process& process) {
  const format::Thread* longest = nullptr;
  for (const format::Thread& thread : process.threads) {
    if (thread.call != 0 && (longest == nullptr || thread.entered < longest->entered)) longest = &thread;
  }
  return longest;
}

}  // namespace ncclguard::diagnosis
