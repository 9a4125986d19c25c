#include "collective/steps.h"

#include <list>
#include <vector>

#include "incident/lookup.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "ncclguard/step_finder.h"
#include "options/options.h"
#include "progress/lifetime.h"
#include "progress/time_spent.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::collective {
namespace {

using format::Collective;
using format::Micros;
using format::micros;
using format::Nanos;
using format::Step;

constexpr size_t kMostAhead = 4096;  // steps that have been called and have not finished

// One checkpoint among a few steps does not move it.
class RecentMedian {
 public:
  void add(Micros value) { values_[count_++ % values_.size()] = value; }
  void fill(Micros value) { values_.fill(value); }
  [[nodiscard]] bool is_all_zero() const { return std::ranges::max(values_) == 0; }
  [[nodiscard]] Micros get() const {
    auto sorted = values_;
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }

 private:
  std::array<Micros, 7> values_{};
  size_t count_ = 0;
};

void store(const Step& step) {
  for (size_t level = 0; level < format::kStepStrides.size(); ++level) {
    const uint64_t stride = format::kStepStrides[level];
    if (step.number % stride != 0) continue;
    const size_t slot = level * format::kStepsPerStride + (step.number / stride - 1) % format::kStepsPerStride;
    journal::commit(journal::slots<Step>()[slot], step, &Step::number);
    safe::raise_to(journal::section<Step>().claimed, slot + 1);
  }
}

class StepRecorder {
 public:
  void read_new_calls() {
    const format::Section& ring = journal::section<Collective>();
    const uint64_t newest = safe::load(ring.claimed);
    for (read_ = std::max(read_, newest - std::min(newest, ring.capacity / 2)); read_ < newest;) {
      const Collective* record = journal::find<Collective>(read_ + 1);
      if (record == nullptr) return;  // not committed yet
      const Collective call = copy_of(*record);
      ++read_;
      const std::optional<StepFinder::Boundary> boundary = finder_.add(call);
      if (boundary && called_.size() < kMostAhead) called_.push_back({*boundary, call.seq, call.time});
    }
  }

  void end_finished_steps() {
    for (; !called_.empty(); called_.pop_front()) {
      const Collective* record = journal::find<Collective>(called_.front().seq);
      const Collective anchor = record != nullptr ? copy_of(*record) : Collective{};
      const bool is_gone = record == nullptr || anchor.state == format::CollectiveState::kDiscarded;
      if (!is_gone && anchor.checked == 0 && !safe::racy([&] { return incident::has_finished(anchor); })) return;
      // Nothing times the calls of a non-blocking communicator, and nothing is left of those that are gone.
      end_step(called_.front(), anchor.checked != 0);
    }
  }

 private:
  struct Called {
    StepFinder::Boundary boundary;
    uint64_t seq;
    Nanos time;
  };
  struct Ended {
    uint64_t step = 0;
    Nanos called = 0;
    Nanos time = 0;
    progress::TimeSpent spent;
  };

  // The job's thread goes on filling in the fields that change after the commit.
  static Collective copy_of(const Collective& record) {
    return safe::racy([&] { return record; });
  }

  void end_step(const Called& called, bool is_timed) {
    const Ended now{called.boundary.step, called.time, safe::now(), progress::time_spent()};
    const Ended before = std::exchange(ended_, now);
    if (called.boundary.is_new_anchor) forget_steps();
    note_gaps();
    if (!called.boundary.is_new_anchor && before.step + 1 == now.step) store(measure(before, now, is_timed));
    note_length(now);
    const StepFinder::Pattern& pattern = finder_.pattern();
    auto& pace = journal::slots<format::Pace>()[0];
    for (size_t index = 0; index < pace.links.size(); ++index) safe::store(pace.links[index], pattern.links[index]);
    safe::store(pace.role, pattern.role);
    safe::store(pace.length, length_.get());
    safe::store(pace.ended, now.time);
    safe::store(pace.steps, now.step);
  }

  static Step measure(const Ended& from, const Ended& to, bool is_timed) {
    const Nanos length = to.time - from.time;
    const Nanos unblocked = to.called - std::min(to.called, from.called + to.spent.blocked - from.spent.blocked);
    // Without a tag after each launch, the job's own work cannot be told from a wait.
    const bool is_measured =
        is_timed && to.spent.unmeasured == from.spent.unmeasured && options::get().tags != format::TagMode::kCollective;
    return {
        .number = to.step,
        .ended = to.time,
        .length = micros(length),
        .waited = is_measured ? micros(std::min(length, to.spent.waited - from.spent.waited)) : format::kNotMeasured,
        .idle = micros(to.spent.idle - from.spent.idle),
        .spare = micros(length - std::min(length, unblocked))};
  }

  // Several short steps may end within one poll.
  void note_length(const Ended& now) {
    constexpr Nanos kShortestSpan = 4 * safe::kMillisecond;
    if (now.time - paced_.time < kShortestSpan && paced_.step != 0) return;
    const Ended from = std::exchange(paced_, now);
    if (from.step == 0 || from.step >= now.step) return;
    const Micros length = micros((now.time - from.time) / (now.step - from.step));
    length_.is_all_zero() ? length_.fill(length) : length_.add(length);
  }

  void forget_steps() {
    for (Step& step : journal::used_slots<Step>()) safe::store(step.number, 0);
    length_ = {};
    paced_ = {};
  }

  void note_gaps() {
    progress::IdleSpells spells = progress::take_idle_spells();
    for (const auto& [sites, length] : spells) gaps_.try_emplace(sites);
    std::vector<format::HostGap> usual;
    for (auto& [sites, recent] : gaps_) {
      recent.add(micros(spells[sites]));
      usual.push_back({recent.get(), sites.first, sites.second});
    }
    std::erase_if(gaps_, [](const auto& entry) { return entry.second.is_all_zero(); });
    std::ranges::sort(usual, std::greater(), &format::HostGap::length);
    const std::span<format::HostGap> table = journal::slots<format::HostGap>();
    usual.resize(table.size());
    for (size_t index = 0; index < table.size(); ++index)
      journal::commit(table[index], usual[index], &format::HostGap::length);
    safe::raise_to(journal::section<format::HostGap>().claimed, table.size());
  }

  StepFinder finder_;
  uint64_t read_ = 0;  // Collective::seq
  std::list<Called> called_;
  Ended ended_;
  Ended paced_;  // where the newest of the lengths ends
  RecentMedian length_;
  std::map<progress::IdleSpells::key_type, RecentMedian> gaps_;
};

}  // namespace

void record_steps() {
  auto& recorder = progress::for_process<StepRecorder>();
  loader::if_memory_allows([&] {
    recorder.read_new_calls();
    recorder.end_finished_steps();
  });
}

}  // namespace ncclguard::collective
