#include "analysis/stuck.h"

#include <cctype>

#include "analysis/fault/ordering.h"

namespace ncclguard::diagnosis {
namespace {

bool are_ordered(const format::Stream* one, const format::Stream* other) {
  return one != nullptr && other != nullptr && one->context == other->context && share_a_barrier(*one, *other);
}

// An idle server may post a wait long before its next request.
bool holds_nothing_up(const Process& process, const format::Stream& waiting) {
  if (waiting.held.kind != LaunchKind::kExternalWait || waiting.held.ordinal != waiting.tagged) return false;
  const auto is_behind = [&](const format::Stream& other) {
    return &other != &waiting && !process.finished(other.id, other.tagged) &&
           comes_after(process, other.id, other.tagged, waiting.held);
  };
  const format::Thread* blocked = thread_in_call(process);
  return (blocked == nullptr || process.text(blocked->call).starts_with("nccl")) &&
         ranges::none_of(process.streams, is_behind);
}

}  // namespace

bool comes_after(const Process& process, uint32_t stream, uint64_t ordinal, const Launch& work) {
  if (stream == work.stream) return ordinal > work.ordinal;
  std::map<uint64_t, uint64_t> after{{work.stream, work.ordinal}};  // by stream, the first ordinal that it holds up
  for (const Launch& launch : process.history().launches) {
    const auto held_up = [&](const std::pair<uint64_t, uint64_t>& first) {
      if (launch.kind == LaunchKind::kWait && launch.wait.stream == first.first)
        return launch.wait.ordinal >= first.second;
      return are_ordered(process.stream(launch.stream), process.stream(static_cast<uint32_t>(first.first)));
    };
    if (launch.seq > work.seq && ranges::any_of(after, held_up)) after.emplace(launch.stream, launch.ordinal);
  }
  return after.contains(stream) && after.at(stream) <= ordinal;
}

const Launch* stuck_work(const Process& process) {
  const Launch* oldest = nullptr;
  for (const format::Stream& stream : process.streams) {
    const Launch& held = stream.held;
    const bool can_hang = held.kind == LaunchKind::kKernel || held.kind == LaunchKind::kExternalWait;
    const bool own_work = can_hang && held.collective == 0 && (held.flags & format::kNcclKernel) == 0;
    if (held.ordinal == 0 || !own_work || process.finished(stream.id, held.ordinal)) continue;
    if (standing_time(stream, held) < kLongKernel || holds_nothing_up(process, stream)) continue;
    if (oldest == nullptr || held.time < oldest->time) oldest = &held;
  }
  return oldest;
}

bool waits_for_peers(std::string_view kernel) {
  std::string lower(kernel);
  for (char& each : lower) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return !lower.starts_with("nccl") && !vendor::is_nccl_kernel(kernel) &&
         ranges::any_of(vendor::kPeerWaitingKernels, [&](std::string_view part) { return contains(lower, part); });
}

const format::Thread* thread_in_call(const Process& process) {
  const format::Thread* longest = nullptr;
  for (const format::Thread& thread : process.threads) {
    if (thread.call != 0 && (longest == nullptr || thread.entered < longest->entered)) longest = &thread;
  }
  return longest;
}

const format::ThreadStack* main_stack(const Process& process, Nanos from, Nanos until) {
  const std::vector<format::ThreadStack>& stacks = process.history().thread_stacks;
  const auto newest = std::find_if(stacks.rbegin(), stacks.rend(), [&](const format::ThreadStack& stack) {
    return (stack.flags & format::kMainThread) != 0 && stack.time < until;
  });
  return newest != stacks.rend() && newest->time >= from ? &*newest : nullptr;
}

bool is_in_peer_call(const Process& process, const format::ThreadStack* stack) {
  if (stack == nullptr || process.records_the_host()) return stack != nullptr && has(*stack, format::kWaitsForPeers);
  for (const format::Frame& frame : process.stack(stack->site)) {
    if (!sites::is_standard_library(process.text(frame.file))) return vendor::calls_peers(process.text(frame.file));
  }
  return false;
}

}  // namespace ncclguard::diagnosis
