// The journal's tree of frames, and the cache that spares a known stack the walk through it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "ncclguard/format/frames.h"

namespace ncclguard::callsite {

// A deeper stack keeps its innermost frames and is marked as cut.
inline constexpr size_t kMaxDepth = 192;

// The site whose innermost frame is `frame`, stored once however often it is asked for.
format::Site intern(const format::Frame& frame);

// kSiteNoRoom, after one warning per process.
format::Site no_room();

// Stacks that are merely nice to have are stored only while this holds.
bool has_spare_room();

// A 64-bit digest of everything that decides a stack's frames.
class Fingerprint {
 public:
  void add(uint64_t first, uint64_t second = 0) {
    const __uint128_t product = static_cast<__uint128_t>(value_ ^ first) * (kMultiplier ^ second);
    value_ = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  uint64_t value() const { return value_; }

 private:
  static constexpr uint64_t kMultiplier = 0x9e37'79b9'7f4a'7c15;
  uint64_t value_ = 0xc2b2'ae3d'27d4'eb4f;
};

// Maps fingerprints to 24-bit values other than 0, and forgets old ones. An entry is a single word, so threads share
// it without a lock. A fingerprint's low bits choose the bucket and its high 40 bits are compared.
template <size_t kBuckets>
class Cache {
 public:
  static constexpr uint64_t kValueMask = format::kSiteFrameMask;

  uint32_t find(Fingerprint key) const {
    for (const auto& way : buckets_[key.value() % kBuckets]) {
      const uint64_t entry = way.load(std::memory_order_acquire);
      if (same_key(entry, key)) return static_cast<uint32_t>(entry & kValueMask);
    }
    return 0;
  }

  void store(Fingerprint key, uint32_t value) {
    if (value == 0 || value > kValueMask) return;
    auto& bucket = buckets_[key.value() % kBuckets];
    auto* target = &bucket[evictions_.fetch_add(1, std::memory_order_relaxed) % kWays];
    for (auto& way : bucket) {
      const uint64_t entry = way.load(std::memory_order_relaxed);
      if (entry != 0 && !same_key(entry, key)) continue;
      target = &way;
      break;
    }
    target->store((key.value() & ~kValueMask) | value, std::memory_order_release);
  }

 private:
  static constexpr size_t kWays = 8;
  static bool same_key(uint64_t entry, Fingerprint key) { return ((entry ^ key.value()) & ~kValueMask) == 0; }

  alignas(64) std::array<std::array<std::atomic<uint64_t>, kWays>, kBuckets> buckets_{};
  std::atomic<uint32_t> evictions_{0};
};

// Whole stacks, Python's and native ones alike. A stack that found no room is remembered as such.
class StackCache {
 public:
  // Without kSiteCut, which the caller knows from its walk. 0 for a stack that is not here.
  format::Site find(Fingerprint stack) const {
    const uint32_t frame = frames_.find(stack);
    return frame == kFull ? format::kSiteNoRoom : frame;
  }
  void store(Fingerprint stack, format::Site site) {
    frames_.store(stack, site == format::kSiteNoRoom ? kFull : site & format::kSiteFrameMask);
  }

 private:
  static constexpr uint32_t kFull = format::kSiteFrameMask;
  Cache<4096> frames_;
};

inline StackCache g_stacks;

}  // namespace ncclguard::callsite
