#include "graph/mark_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "journal/journal.h"
#include "ncclguard/vendor/cuda.h"

namespace ncclguard::graph {
namespace {

// How far ahead of a mark the kernel is that waits for it. The second, for an urgent mark, makes sure that each mark is
// ready to run no later than the kernel beside it. One further ahead seldom has to wait at all.
constexpr size_t kAheadOfUrgent = 2;
constexpr size_t kAheadOfPlain = 4;

// What a mark adds to a replay on an H200, and the share of a replay that they may take.
constexpr format::Nanos kSideBranch = 2000;
constexpr format::Nanos kDenseMark = 200;
constexpr format::Nanos kBackboneMark = 400;
constexpr format::Nanos kLoneMark = 600;
constexpr format::Nanos kTimesCost = 50;
// Below this, even the backbone would cost more than 3%.
constexpr format::Nanos kShortestMarkedReplay = 50'000;

using Lane = std::vector<uint32_t>;  // positions

// A node joins the first lane whose last node it depends on.
std::vector<Lane> find_lanes(const Outline& outline) {
  using Reach = std::array<uint32_t, format::kGraphLanes>;  // how many of each lane's nodes it depends on, or is
  std::vector<Lane> lanes;
  std::vector<Reach> reaches(outline.nodes.size());
  for (uint32_t position = 0; position < reaches.size(); ++position) {
    Reach& reach = reaches[position];
    for (const uint32_t earlier : outline.links[position].after) {
      for (size_t lane = 0; earlier != 0 && lane < lanes.size(); ++lane) {
        reach[lane] = std::max(reach[lane], reaches[earlier - 1][lane]);
      }
    }
    if (outline.links[position].last == kNone) continue;
    size_t lane = 0;
    while (lane < lanes.size() && reach[lane] != lanes[lane].size()) ++lane;
    if (lane == format::kGraphLanes) continue;
    if (lane == lanes.size()) lanes.emplace_back();
    lanes[lane].push_back(position);
    ++reach[lane];
  }
  return lanes;
}

double suspicion_of(const format::GraphNode& node) {
  return node.kind == format::LaunchKind::kKernel ? vendor::suspicion_of(journal::text(node.name)) : 1;
}

class Planner {
 public:
  Planner(const Outline& outline, Density density) : outline_(outline), density_(density) {
    for (const progress::GraphNode& node : outline.nodes) suspicions_.push_back(suspicion_of(node.record));
  }

  std::vector<Mark> plan() {
    const std::vector<Lane> lanes = find_lanes(outline_);
    const auto longest = std::ranges::max_element(lanes, {}, &Lane::size);
    for (const Lane& lane : lanes) {
      // The end of the replay shows that its very last node has finished.
      const bool ends_graph = lanes.size() == 1 && lane.back() + 1 == outline_.nodes.size();
      add_lane(lane, &lane - lanes.data(), lane.size() - (ends_graph ? 1 : 0), &lane == &*longest);
    }
    std::ranges::stable_sort(gains_, std::ranges::greater(), &Gain::first);
    for (uint32_t rank = 0; rank < gains_.size(); ++rank) marks_[gains_[rank].second].rank = rank;
    return std::move(marks_);
  }

 private:
  using Gain = std::pair<double, size_t>;  // and the index of its mark

  [[nodiscard]] bool has(uint32_t position, uint16_t flag) const {
    return (outline_.nodes[position].record.flags & flag) != 0;
  }

  // A further dependency would cost a programmatic dependent its early start.
  [[nodiscard]] uint32_t waiter_for(const Lane& lane, size_t index, bool urgent) const {
    const bool in_line = density_ == Density::kInLine;
    index += in_line ? 1 : urgent ? kAheadOfUrgent : kAheadOfPlain;
    if (index >= lane.size() || (!in_line && has(lane[index], format::kProgrammatic))) return kNone;
    return outline_.links[lane[index]].first;
  }

  void add_lane(const Lane& lane, size_t number, size_t count, bool timed) {
    std::vector<size_t> stretch;  // the marks since the last one on the backbone
    for (size_t index = 0, due = 0; index < count; ++index) {
      Mark mark{.follows = outline_.links[lane[index]].last, .lane = static_cast<uint8_t>(number)};
      if (index == 0) mark.roles |= progress::kOpensLane | (timed ? progress::kStartsTimer : 0);
      if (index + 1 == count && timed) mark.roles |= progress::kStopsTimer;
      mark.urgent = density_ == Density::kUrgent;
      mark.precedes = waiter_for(lane, index, mark.urgent);
      if (index != due && index + 1 != count) {
        if (density_ == Density::kSparse) continue;
        stretch.push_back(marks_.size());
        marks_.push_back(mark);
        continue;
      }
      rank(std::span(lane).subspan(index - stretch.size(), stretch.size() + 1), stretch, HUGE_VAL);
      stretch.clear();
      if (mark.urgent) marks_.push_back(mark);
      mark.stands_by = std::exchange(mark.urgent, false);
      mark.backbone = true;
      mark.precedes = waiter_for(lane, index, false);
      marks_.push_back(mark);
      due = index + kBackboneSpacing;
    }
  }

  [[nodiscard]] double worth(std::span<const uint32_t> nodes) const {
    double total = 0;
    for (const uint32_t node : nodes) total += suspicions_[node];
    return total / static_cast<double>(nodes.size());
  }

  // `marks` stand between the nodes. A stretch is worth the chance that the culprit is in it and can be guessed. Of
  // marks that add as much to that, the one nearest the middle is the best.
  void rank(std::span<const uint32_t> nodes, std::span<const size_t> marks, double most) {
    constexpr double kPerBalance = 0.001;
    if (marks.empty()) return;
    Gain best{-1, 1};
    for (size_t count = 1; count < nodes.size(); ++count) {
      const double gain = worth(nodes.first(count)) + worth(nodes.subspan(count)) - worth(nodes) +
                          kPerBalance * static_cast<double>(std::min(count, nodes.size() - count));
      if (gain > best.first) best = {gain, count};
    }
    const auto [gain, count] = best;
    gains_.emplace_back(std::min(gain, most), marks[count - 1]);
    rank(nodes.first(count), marks.first(count - 1), std::min(gain, most));
    rank(nodes.subspan(count), marks.subspan(count), std::min(gain, most));
  }

  const Outline& outline_;
  const Density density_;
  std::vector<double> suspicions_;  // by position
  std::vector<Mark> marks_;
  std::vector<Gain> gains_;
};

}  // namespace

std::vector<Mark> plan_marks(const Outline& outline, Density density) { return Planner(outline, density).plan(); }

Allowance allowance_for(std::span<const Mark> marks, format::Nanos replay) {
  if (replay < kShortestMarkedReplay) return {.all = false};
  const format::Nanos budget = std::max(replay / kTimesCost, kSideBranch) - kSideBranch;
  if (std::ranges::count(marks, false, &Mark::stands_by) * kDenseMark <= budget) return {};
  const format::Nanos spent = std::ranges::count(marks, true, &Mark::backbone) * kBackboneMark;
  return {false, true, static_cast<uint32_t>((budget - std::min(budget, spent)) / kLoneMark)};
}

}  // namespace ncclguard::graph
