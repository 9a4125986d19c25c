// Nearly every function has a frame of a fixed size at each of its calls, so a return address tells how far up the
// stack the next one is stored. Those distances are learnt from libunwind. Following them gives a stack's fingerprint,
// which counts only if libunwind once found that very stack: a frame of varying size leads to no answer, not a wrong
// one.
#include "callsite/native_stack.h"

#include <pthread.h>

#include "callsite/forks.h"
#include "callsite/frame_table.h"
#include "callsite/modules.h"
#include "callsite/unwinder.h"
#include "loader/no_cancellation.h"
#include "safe/system.h"
#include "safe/valgrind.h"

namespace ncclguard::callsite::native {
namespace {

using format::Site;

constexpr uint32_t kOutermost = Cache<1>::kValueMask;
constexpr uint32_t kUnwindsBeforeSampling = 64;

Cache<1024> g_distances;  // by distance_key: words to the next one, or kOutermost
Cache<256> g_unwinds;     // by thread and sample key: how often a stack that was not new had to be unwound
Cache<256> g_samples;     // by thread and sample key: the newest of those

struct StackBounds {
  uintptr_t low = 0;
  uintptr_t high = 0;
  bool asked = false;
};
thread_local StackBounds t_bounds;

void learn_bounds(StackBounds& bounds) {
  bounds.asked = true;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* low = nullptr;
  size_t size = 0;
  if (pthread_attr_getstack(&attributes, &low, &size) == 0) {
    bounds.low = reinterpret_cast<uintptr_t>(low);
    bounds.high = bounds.low + size;
  }
  pthread_attr_destroy(&attributes);
}

// False on a coroutine's stack, whose end is not known.
bool on_own_stack(uintptr_t address) { return address >= t_bounds.low && address < t_bounds.high; }

Fingerprint key_of(uint64_t first, uint64_t second = 0) {
  Fingerprint key;
  key.add(first, second);
  return key;
}

// On AArch64 a return address lies at the far end of the callee's frame, so the distance depends on the callee too.
// That is known by the return address before this one.
Fingerprint distance_key(uintptr_t address, [[maybe_unused]] uintptr_t in_callee) {
#if defined(__aarch64__)
  return key_of(address, in_callee);
#else
  return key_of(address);
#endif
}

Fingerprint fingerprint_of(const Addresses& addresses) {
  Fingerprint stack;
  for (size_t depth = 0; depth < addresses.count; ++depth) stack.add(addresses.innermost_first[depth]);
  return stack;
}

void learn_distances(const uintptr_t* slot, const Addresses& addresses) {
  if (!t_bounds.asked) learn_bounds(t_bounds);
  Addresses slots;
  find_return_slots(slots);
  size_t at = 0;
  while (at < slots.count && slots.innermost_first[at] != reinterpret_cast<uintptr_t>(slot)) ++at;
  if (at + addresses.count > slots.count) return;
  const auto key_at = [&](size_t depth) {
    return distance_key(addresses.innermost_first[depth], depth == 0 ? 0 : addresses.innermost_first[depth - 1]);
  };
  for (size_t depth = 0; depth + 1 < addresses.count; ++depth, ++at) {
    const uintptr_t words = (slots.innermost_first[at + 1] - slots.innermost_first[at]) / sizeof(uintptr_t);
    if (words < kOutermost) g_distances.store(key_at(depth), static_cast<uint32_t>(words));
  }
  // A stack that was cut goes on beyond its last address.
  if (!addresses.cut) g_distances.store(key_at(addresses.count - 1), kOutermost);
}

Site intern_stack(const Addresses& addresses) {
  Site site = 0;
  for (size_t depth = addresses.count; depth-- > 0 && site != format::kSiteNoRoom;) {
    const uintptr_t address = addresses.innermost_first[depth];
    record_module_at(address - 1);
    site = intern({.kind = format::FrameKind::kNative, .caller = site, .position = address});
  }
  g_stacks.store(fingerprint_of(addresses), site);
  return site;
}

Site cut_flag(const Addresses& addresses) { return addresses.cut ? format::kSiteCut : 0; }

}  // namespace

// It reads words between the frames' variables, which a sanitizer would take for overruns.
[[gnu::no_sanitize("address", "thread")]] Site known_site(const uintptr_t* slot) {
  const safe::HiddenFromValgrind hidden;
  Fingerprint stack;
  uintptr_t in_callee = 0;
  for (size_t depth = 0; depth < kMaxNativeDepth && on_own_stack(reinterpret_cast<uintptr_t>(slot)); ++depth) {
    stack.add(*slot);
    const uint32_t words = g_distances.find(distance_key(*slot, in_callee));
    if (words == 0) return 0;
    if (words == kOutermost) return g_stacks.find(stack);
    in_callee = *slot;
    slot += words;
  }
  return 0;
}

Site unwound_site(const uintptr_t* slot, uint64_t sample_key) {
  const safe::HiddenFromValgrind hidden;
  if (!unwinder_ready()) return 0;
  const Fingerprint sample = key_of(sample_key, safe::thread_id());
  const uint32_t unwinds = sample_key == 0 ? 0 : g_unwinds.find(sample);
  if (unwinds >= kUnwindsBeforeSampling) {
    if (const Site earlier = g_samples.find(sample)) return earlier | format::kSiteSampled;
  }
  const BetweenForks between_forks(BetweenForks::IfForking::kGiveUp);
  if (!between_forks) return 0;
  const loader::NoCancellation no_cancellation;  // libunwind reads and writes a pipe
  Addresses addresses;
  backtrace_from(slot, addresses);
  if (addresses.count == 0) return 0;

  Site site = g_stacks.find(fingerprint_of(addresses));
  if (site == 0 || !t_bounds.asked) learn_distances(slot, addresses);
  if (site == 0) {
    site = intern_stack(addresses);
  } else if (sample_key != 0) {
    g_unwinds.store(sample, unwinds + 1);
    g_samples.store(sample, site & format::kSiteFrameMask);
  }
  return site | cut_flag(addresses);
}

Site blocked_site(uintptr_t stack_pointer, uintptr_t instruction) {
  const safe::HiddenFromValgrind hidden;
  const BetweenForks between_forks(BetweenForks::IfForking::kGiveUp);
  if (!between_forks || !unwinder_ready()) return 0;
  Addresses addresses;
  backtrace_blocked(stack_pointer, instruction, addresses);
  if (addresses.count == 0) return 0;
  const Site known = g_stacks.find(fingerprint_of(addresses));
  return (known != 0 ? known : intern_stack(addresses)) | cut_flag(addresses);
}

}  // namespace ncclguard::callsite::native
