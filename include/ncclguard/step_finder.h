// Finds a job's steps in the sequence of its collectives.
//
// Calls repeat at several periods: each layer, each micro-batch, each step, each line of the log. The *anchor* is the
// call that marks a step: the one with the longest steady period among those of the weightiest sort. A step's number is
// how often the anchor has been called, so ranks that make the same calls agree on it.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <utility>

#include "ncclguard/format/collectives.h"
#include "ncclguard/format/steps.h"

namespace ncclguard {

class StepFinder {
 public:
  struct Boundary {
    uint64_t step;
    bool is_new_anchor;  // earlier steps were of another kind, and had other numbers
  };

  // What tells which ranks do like work; see format::Pace.
  struct Pattern {
    uint32_t role = 0;
    std::array<uint32_t, 4> links{};
    bool operator==(const Pattern&) const = default;
  };

  // Takes the calls in order. Returns the step that this one marks, if any.
  std::optional<Boundary> add(const format::Collective& call) {
    if (kinds_.size() > kMostKinds) forget_passing_kinds();
    const Weight weight = weight_of(call);
    for (size_t each = 0; each <= weight; ++each) ++calls_[each];
    // Buckets of gradients differ only in size, but a layer's size may change with each batch. So a call is of two
    // kinds.
    const uint64_t any_size = mix(mix(call.site, static_cast<uint64_t>(call.operation)), weight);
    std::optional<Boundary> boundary;
    for (const uint64_t key : {any_size, mix(any_size, call.count)}) {
      Kind& kind = kinds_[key];
      note(kind, call, weight, key == any_size);
      const bool takes_over = &kind != anchor_ && displaces_anchor(kind);
      if (takes_over) anchor_ = &kind;
      if (&kind == anchor_) boundary = {kind.count, takes_over};
    }
    last_of_weight_[weight] = calls_[kTransfer];
    if (boundary) end_pattern();
    extend_pattern(call, weight);
    return boundary;
  }

  // The newest that two steps in a row had.
  const Pattern& pattern() const { return pattern_; }

 private:
  enum Weight : size_t { kTransfer, kSmall, kMove, kReduction, kWeights };

  static constexpr size_t kMostKinds = 4096;
  static constexpr uint64_t kSmallBytes = 512;  // flags, counters and metrics take less
  static constexpr uint64_t kLargeBytes = 64 << 10;
  static constexpr format::Nanos kLongestStep =
      120'000'000'000;  // a longer period is an evaluation's or a checkpoint's
  static constexpr format::Nanos kLongestAbsence = 5 * kLongestStep;

  struct Kind {
    uint64_t count = 0;
    Weight weight = kTransfer;
    format::Operation operation{};
    format::Site site = 0;
    uint32_t communicator = 0;
    uint64_t bytes = 0;
    uint64_t place = 0;              // among the calls of its weight or more, in which periods are counted
    std::array<uint64_t, 3> gaps{};  // the newest periods
    uint64_t period = 0;             // 0 until it has been regular
    bool is_regular = false;
    // Its newest calls: their places among all calls, and their times.
    std::array<uint64_t, 3> calls{};
    std::array<format::Nanos, 3> times{};
    format::Nanos first = 0;
    format::Nanos covered = 0;  // by regular periods
  };

  static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash * 0x9e37'79b9'7f4a'7c15 + value + 1) * 0xd6e8'feb8'6659'fd93;
    return hash ^ (hash >> 32);
  }

  static Weight weight_of(const format::Collective& call) {
    if (call.operation >= format::Operation::kSend) return kTransfer;
    if (call.count * call.element_bytes < kSmallBytes) return kSmall;
    return call.reduction == format::kNoReduction ? kMove : kReduction;
  }

  void note(Kind& kind, const format::Collective& call, Weight weight, bool is_any_size) const {
    if (kind.count++ == 0) kind.first = call.time;
    kind.gaps = {calls_[weight] - kind.place, kind.gaps[0], kind.gaps[1]};
    const auto [least, most] = std::ranges::minmax(kind.gaps);
    // A size that comes at random would now and then pass for regular, if it had more leeway.
    const bool is_regular = kind.count > kind.gaps.size() && most - least <= 2 + (is_any_size ? least / 8 : 0);
    if (is_regular) {
      kind.period = least;
      kind.covered += call.time - std::min(call.time, kind.covered != 0 ? kind.times[0] : kind.times[2]);
    }
    kind.is_regular = is_regular;
    kind.weight = weight;
    kind.operation = call.operation;
    kind.site = call.site;
    kind.communicator = call.communicator;
    kind.bytes = call.count * call.element_bytes;
    kind.place = calls_[weight];
    kind.calls = {calls_[kTransfer], kind.calls[0], kind.calls[1]};
    kind.times = {call.time, kind.times[0], kind.times[1]};
  }

  bool displaces_anchor(const Kind& kind) const {
    if (!kind.is_regular) return false;
    if (anchor_ == nullptr) return true;
    const Kind& anchor = *anchor_;
    const format::Nanos now = kind.times[0];
    if (anchor.calls[0] >= kind.calls[1]) return kind.covered >= (now - kind.first) / 2 && outranks(kind, anchor);
    // The job has gone on to something else, such as an evaluation. That counts once it has lasted longer.
    const bool is_overdue = kind.calls[0] - anchor.calls[0] > 3 * (anchor.calls[0] - anchor.calls[1]);
    return is_overdue && (kind.covered > anchor.covered || now > anchor.times[0] + kLongestAbsence);
  }

  // The anchor was called within the newest period of `kind`.
  bool outranks(const Kind& kind, const Kind& anchor) const {
    if (kind.times[0] - kind.times[1] > kLongestStep && kind.weight <= anchor.weight) return false;
    if (kind.weight > anchor.weight) {
      const uint64_t shortest = std::min(kind.calls[0] - kind.calls[1], kind.calls[1] - kind.calls[2]);
      const uint64_t anchors = anchor.calls[0] - anchor.calls[1];
      // Gradients may be reduced once in many rounds. What only moves data so seldom is a checkpoint.
      return 2 * shortest > anchors &&
             (kind.weight == kReduction || anchor.weight == kTransfer || shortest < 2 * anchors);
    }
    // Without replicas, only the loss or the gradients' norm sets a pipeline's step off from its micro-batches.
    if (kind.weight == kSmall) {
      return anchor.weight > kSmall && last_of_weight_[kTransfer] > kind.calls[1] &&
             last_of_weight_[kSmall] < anchor.calls[1];
    }
    // The gradients' last bucket comes from the same line as the others, and a step's one reduction uses other ranks.
    const bool is_aside = kind.operation == format::Operation::kAllReduce && kind.site != anchor.site &&
                          kind.communicator == anchor.communicator;
    const bool may_be_metrics = kind.bytes < anchor.bytes && (kind.bytes < kLargeBytes || is_aside);
    return kind.weight == anchor.weight && kind.period > anchor.period + anchor.period / 2 && !may_be_metrics;
  }

  void forget_passing_kinds() {
    std::erase_if(kinds_, [&](const auto& entry) { return entry.second.period == 0; });
    if (kinds_.size() > kMostKinds / 2) std::erase_if(kinds_, [&](const auto& it) { return &it.second != anchor_; });
  }

  static void link(Pattern& pattern, uint32_t communicator) {
    const auto slot = std::ranges::find_if(pattern.links, [&](uint32_t it) { return it == 0 || it == communicator; });
    if (slot != pattern.links.end()) *slot = communicator;
  }

  // All of a pipeline's stages may share small collectives. Only replicas and shards of one stage share large
  // reductions.
  void extend_pattern(const format::Collective& call, Weight weight) {
    has_transfers_ = has_transfers_ || weight == kTransfer;
    link(plain_, call.communicator);
    if (weight == kSmall) return;
    if (weight == kReduction && call.count * call.element_bytes >= kLargeBytes) link(staged_, call.communicator);
    staged_.role = static_cast<uint32_t>(mix(staged_.role, static_cast<uint64_t>(call.operation)));
  }

  void end_pattern() {
    staged_.role |= 1;
    const Pattern newest = has_transfers_ ? staged_ : plain_;
    if (std::exchange(previous_, newest) == newest) pattern_ = newest;
    staged_ = plain_ = {};
    has_transfers_ = false;
  }

  std::unordered_map<uint64_t, Kind> kinds_;
  const Kind* anchor_ = nullptr;
  std::array<uint64_t, kWeights> calls_{};           // of each weight or more
  std::array<uint64_t, kWeights> last_of_weight_{};  // places among all calls

  Pattern pattern_;
  Pattern previous_;
  // Of the step under way: as it is without sends and receives, and with them.
  Pattern plain_;
  Pattern staged_;
  bool has_transfers_ = false;
};

}  // namespace ncclguard
