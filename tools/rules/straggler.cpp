// A rank whose own work takes clearly longer than its peers', step after step.
#include <cmath>

#include "ncclguard/vendor/nvml.h"
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

using format::Step;

constexpr size_t kFewestSteps = 20;
constexpr double kLeastLateness = 0.06;     // of the usual time for its own work
constexpr double kHealthyLateness = 0.02;   // sound GPUs of one model differ by about this
constexpr double kLeastShareOfStep = 0.02;  // less is not worth anybody's time
constexpr double kLeastMicros = 1000;       // the shim's samples resolve no less

struct Sample {
  const Step* step;
  UsualStep usual;

  double late() const { return own_time(*step) - usual.own; }
  double relative() const { return late() / std::max(usual.own, kLeastMicros); }
};
using Window = std::vector<Sample>;

template <class Value>
double median_of(const Window& window, Value value) {
  std::vector<double> values;
  ranges::transform(window, std::back_inserter(values), value);
  return median(std::move(values));
}

// Oldest first.
Window samples_of(const PeerSet& set, const Process& process) {
  Window all;
  for (const Step& step : process.steps) {
    if (const std::optional<UsualStep> usual = set.usual(process, step)) all.push_back({&step, *usual});
  }
  return all;
}

// The newest steps, at the finest stride that has enough of them and spans more than a passing hiccup. Newest first.
Window newest_window(const Window& all) {
  if (all.empty()) return {};
  const auto time_since = [&](const Sample& it) { return all.back().step->ended - it.step->ended; };
  const Nanos shortest = std::clamp<Nanos>(time_since(all.front()) / 3, kSecond / 2, 2 * kSecond);
  for (const uint64_t stride : format::kStepStrides) {
    Window window;
    for (auto each = all.rbegin(); each != all.rend(); ++each) {
      if (all.back().step->number - each->step->number >= stride * format::kStepsPerStride) break;
      if (each->step->number % stride == 0) window.push_back(*each);
      if (window.size() >= kWindowSteps && time_since(window.back()) >= shortest) break;
    }
    if (window.size() >= kFewestSteps && time_since(window.back()) >= shortest) return window;
  }
  return {};
}

// Of the relative lateness, without the steps that stand out, as when the rank logs or collects garbage.
struct Spread {
  double mean = 0;
  double deviation = 0;
  double count = 0;
};
Spread spread_of(const Window& window) {
  constexpr double kOutlier = 5;  // median deviations; a normal sample has few beyond that
  const double middle = median_of(window, &Sample::relative);
  const auto distance = [&](const Sample& it) { return std::abs(it.relative() - middle); };
  const double furthest = std::max(kOutlier * median_of(window, distance), kLeastLateness);
  Spread spread;
  double squares = 0;
  for (const Sample& it : window) {
    if (distance(it) > furthest) continue;
    spread.mean += it.relative();
    squares += it.relative() * it.relative();
    ++spread.count;
  }
  if (spread.count < 2) return {};
  spread.mean /= spread.count;
  spread.deviation = std::sqrt(std::max(0.0, squares - spread.count * spread.mean * spread.mean) / (spread.count - 1));
  return spread;
}

// Among uneven batches, the steps in which a rank logs need not stand out. But they come at a fixed interval. This is
// the least lateness that is left without every second step, or every third, and so on.
double lateness_between_intervals(const Window& window) {
  constexpr uint64_t kLongestInterval = 5;
  double least = INFINITY;
  for (uint64_t interval = 2; interval <= kLongestInterval; ++interval) {
    for (uint64_t phase = 0; phase < interval; ++phase) {
      Window rest = window;
      std::erase_if(rest, [&](const Sample& it) { return it.step->number % interval == phase; });
      least = std::min(least, spread_of(rest).mean);
    }
  }
  return least;
}

// Where all stages have changed, the work has, and it need not have changed alike.
bool has_same_work_as_before(const PeerSet& set, const Window& window) {
  constexpr double kLargestChange = 0.05;
  const double ratio = median_of(window, [&](const Sample& it) { return set.medians.at(it.step->number).own; });
  return set.past.empty() || std::abs(ratio - 1) < kLargestChange;
}

// A faster rank's GPU only seems to wait if its host could not have kept up a quicker pace.
double delay_of(const Sample& sample) { return std::min(sample.late(), sample.usual.spare); }

bool is_beyond_chance(const Window& window, const Spread& spread, size_t ranks) {
  // Each rank is tested anew at every step, for weeks, so the margin is wide.
  const double margin = 4.5 + 0.25 * std::log2(static_cast<double>(ranks));
  const double threshold = kHealthyLateness + margin * spread.deviation / std::sqrt(spread.count);
  if (spread.mean < std::max(kLeastLateness, threshold)) return false;
  const auto late_steps = ranges::count_if(window, [](const Sample& it) { return it.relative() > kHealthyLateness; });
  const double late_share = static_cast<double>(late_steps) / static_cast<double>(window.size());
  const double between = lateness_between_intervals(window);
  // Uneven batches have long tails, so they take more to convince.
  const bool is_uneven = spread.deviation > kLeastLateness;
  return between >= 0.6 * spread.mean &&
         (is_uneven ? late_share >= 0.92 && between >= 1.2 * threshold : late_share >= 0.75);
}

bool delays_the_job(const Window& window) {
  const double usual = median_of(window, [](const Sample& it) { return it.usual.own; });
  const double length = median_of(window, [](const Sample& it) { return it.step->length; });
  return median_of(window, delay_of) >=
         std::max({kLeastMicros, kLeastShareOfStep * length, kLeastLateness * usual / 2});
}

// The start of the newest stretch of steps that were, taken together, more late than not.
void find_onset(const Window& all, double lateness, Straggler& found) {
  size_t onset = all.size() - 1;
  double balance = 0;
  double best = 0;
  for (size_t index = all.size(); index-- > 0;) {
    balance += std::clamp(all[index].relative(), 0.0, lateness) - lateness / 2;
    if (balance <= best) continue;
    best = balance;
    onset = index;
  }
  constexpr uint64_t kFirstMeasured = 8;  // the first steps go into finding their period
  const uint64_t step = found.first_step = all[onset].step->number;
  using enum Straggler::Since;
  if (onset == 0) found.since = step <= kFirstMeasured ? kTheStart : kOrEarlier;
  if (onset != 0) found.since = all[onset - 1].step->number + 1 == step ? kExactly : kAbout;
}

// Without the stragglers, each step would still wait for the slowest of the others.
std::map<uint64_t, double> slowest_of(const std::vector<const Process*>& processes) {
  std::map<uint64_t, double> slowest;
  for (const Process* process : processes) {
    for (const Step& step : process->steps) {
      if (is_measured(step)) slowest[step.number] = std::max(slowest[step.number], own_time(step));
    }
  }
  return slowest;
}

void find_in(const Job& job, const PeerSet& set, std::vector<Straggler>& all_found) {
  std::vector<Spread> spreads;
  std::vector<double> deviations;
  for (const Process* member : set.members) {
    spreads.push_back(spread_of(newest_window(samples_of(set, *member))));
    deviations.push_back(-spreads.back().deviation);
  }
  // A rank's few steps may be calm by chance. This is the upper median: of two ranks, one is the other's baseline.
  const double usual_deviation = -median(std::move(deviations));

  std::vector<const Process*> others;
  std::vector<std::pair<Straggler, Window>> late;
  for (size_t index = 0; index < set.members.size(); ++index) {
    const Process& process = *set.members[index];
    const Spread spread{spreads[index].mean, std::max(spreads[index].deviation, usual_deviation), spreads[index].count};
    const Window all = spread.mean >= kLeastLateness ? samples_of(set, process) : Window();
    Window window = newest_window(all);
    if (window.empty() || !is_beyond_chance(window, spread, set.members.size()) || !delays_the_job(window) ||
        !has_same_work_as_before(set, window)) {
      others.push_back(&process);
      continue;
    }
    Straggler found{{.where = {place_of(job.attempt, process)}}, &set};
    found.late = median_of(window, [](const Sample& it) { return it.late(); });
    found.usual = median_of(window, [](const Sample& it) { return it.usual.own; });
    found.on_host = median_of(window, [](const Sample& it) { return it.step->idle - it.usual.idle; }) >= found.late / 2;
    find_onset(all, spread.mean, found);
    late.emplace_back(std::move(found), std::move(window));
  }
  if (late.empty()) return;
  std::map<uint64_t, double> slowest = set.past.empty() ? slowest_of(others) : std::map<uint64_t, double>();
  for (auto& [found, window] : late) {
    found.lost_share = median_of(window, [&](const Sample& it) {
      return std::max(0.0, std::min(delay_of(it), own_time(*it.step) - slowest[it.step->number])) / it.step->length;
    });
    all_found.push_back(std::move(found));
  }
}

// Every rank may spend longer elsewhere on the host. The gap that counts is the one in which this rank exceeds a peer.
void find_gap(const Job& job, const Process* peer, Straggler& found) {
  const auto key = [&](const Process& process, const format::HostGap& gap) {
    return site_key(job.site(process, gap.after)) + " " + site_key(job.site(process, gap.before));
  };
  std::map<std::string, double> peers_gaps;
  for (const format::HostGap& gap : peer != nullptr ? peer->host_gaps : std::vector<format::HostGap>())
    peers_gaps[key(*peer, gap)] += gap.length;
  const Process& process = *found.where.front().process;
  double most = found.late / 3;
  for (const format::HostGap& gap : process.host_gaps) {
    const std::string lines = key(process, gap);
    if (gap.length - peers_gaps[lines] < most) continue;
    most = gap.length - peers_gaps[lines];
    found.gap = gap;
    found.usual_gap = peers_gaps[lines];
    found.site = job.site(process, gap.before);
    found.identity = "host " + lines;
  }
}

}  // namespace

std::vector<Straggler> find_stragglers(const Job& job) {
  std::vector<Straggler> all;
  for (const PeerSet& set : job.peer_sets()) find_in(job, set, all);
  ranges::stable_sort(all, std::greater(), &Straggler::late);
  std::set<const Process*> slow;
  for (const Straggler& found : all) slow.insert(found.where.front().process);

  std::vector<Straggler> described;
  for (Straggler& found : all) {
    const Place place = found.where.front();
    if (join_alike(described, place, [&](const Straggler& it) { return it.on_host == found.on_host; })) continue;
    const std::vector<const Process*>& members = found.peers->members;
    const auto peer = ranges::find_if(members, [&](const Process* it) { return !slow.contains(it); });
    const format::Context* gpu = gpu_of(place);
    const bool is_throttled = !found.on_host && gpu != nullptr && (gpu->throttling & vendor::kHarmfulThrottling) != 0;
    found.identity = found.on_host ? "host" : is_throttled ? "throttled gpu" : "gpu";
    found.action = is_throttled ? Action::kDrain : Action::kInvestigate;
    if (found.on_host) find_gap(job, peer != members.end() && found.peers->past.empty() ? *peer : nullptr, found);
    described.push_back(std::move(found));
  }
  return described;
}

}  // namespace ncclguard::diagnosis
