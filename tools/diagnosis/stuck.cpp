#include "diagnosis/stuck.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "diagnosis/fate.h"
#include "diagnosis/fault/ordering.h"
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

bool are_ordered(const format::Stream* one, const format::Stream* other) {
  return one != nullptr && other != nullptr && one->context == other->context && fault::share_a_barrier(*one, *other);
}

// An idle server may post a wait long before its next request.
bool holds_nothing_up(const dossier::Process& process, const format::Stream& waiting) {
  if (waiting.held.kind != format::LaunchKind::kExternalWait || waiting.held.ordinal != waiting.tagged) return false;
  const auto is_behind = [&](const format::Stream& other) {
    return &other != &waiting && !process.finished(other.id, other.tagged) &&
           comes_after(process, other.id, other.tagged, waiting.held);
  };
  const format::Thread* blocked = thread_in_call(process);
  return (blocked == nullptr || process.text(blocked->call).starts_with("nccl")) &&
         std::none_of(process.streams.begin(), process.streams.end(), is_behind);
}

}  // namespace

bool comes_after(const dossier::Process& process, uint32_t stream, uint64_t ordinal, const format::Launch& work) {
  if (stream == work.stream) return ordinal > work.ordinal;
  std::map<uint64_t, uint64_t> after{{work.stream, work.ordinal}};  // by stream, the first ordinal that it holds up
  for (const format::Launch& launch : process.history().launches) {
    const auto held_up = [&](const std::pair<uint64_t, uint64_t>& first) {
      if (launch.kind == format::LaunchKind::kWait && launch.wait.stream == first.first)
        return launch.wait.ordinal >= first.second;
      return are_ordered(process.stream(launch.stream), process.stream(static_cast<uint32_t>(first.first)));
    };
    if (launch.seq > work.seq && std::any_of(after.begin(), after.end(), held_up))
      after.emplace(launch.stream, launch.ordinal);
  }
  return after.contains(stream) && after.at(stream) <= ordinal;
}

format::Nanos stuck_time(const dossier::Process& process, const Waits& waits) {
  if (fate(process) == Fate::kFinished) return 0;
  for (const format::Incident& incident : process.incidents) {
    if ((incident.flags & format::kRecovered) != 0) continue;
    if (incident.kind == IncidentKind::kStall) return incident.time;
    if (is_giving_up(process, incident)) return is_by_watchdog(incident) ? time_out_of(incident) : incident.time;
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

const format::Launch* stuck_work(const dossier::Process& process) {
  const format::Launch* oldest = nullptr;
  for (const format::Stream& stream : process.streams) {
    const format::Launch& held = stream.held;
    const bool can_hang = held.kind == format::LaunchKind::kKernel || held.kind == format::LaunchKind::kExternalWait;
    const bool own_work = can_hang && held.collective == 0 && (held.flags & format::kNcclKernel) == 0;
    if (held.ordinal == 0 || !own_work || process.finished(stream.id, held.ordinal)) continue;
    if (stream.polled < std::max(stream.moved, held.time) + kLongKernel || holds_nothing_up(process, stream)) continue;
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
