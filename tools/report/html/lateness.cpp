// The plot of each rank's lateness over the steps.
#include "analysis/lateness.h"

#include <fmt/format.h>

#include <cmath>

#include "report/html/markup.h"

namespace ncclguard::report::html {
namespace {

constexpr size_t kMostLines = 24;
constexpr size_t kMostNamed = 4;
constexpr size_t kFewestSteps = 8;
constexpr double kWidth = 940;
constexpr double kHeight = 240;
constexpr double kLeft = 56;
constexpr double kTop = 12;

struct Series {
  int rank;
  bool is_straggler;
  std::map<uint64_t, double> late;  // milliseconds, by step
  double typical = 0;
};

// Stragglers first, and then the latest.
std::vector<Series> series_of(const Report& report) {
  std::set<const Process*> slow;
  for (const Description* finding : report.stragglers()) {
    for (const Place& place : finding->where) slow.insert(place.process);
  }
  std::vector<Series> all;
  for (const PeerSet& set : report.job().peer_sets()) {
    for (const Process* process : set.members) {
      Series series{report.attempt().rank_of(*process), slow.contains(process)};
      std::vector<double> values;
      for (const format::Step& step : process->steps) {
        if (const auto usual = set.usual(*process, step))
          values.push_back(series.late[step.number] = (own_time(step) - usual->own) / 1000);
      }
      series.typical = median(std::move(values));
      if (series.late.size() >= kFewestSteps) all.push_back(std::move(series));
      ranges::stable_sort(all, std::greater(), [](const Series& it) { return std::pair(it.is_straggler, it.typical); });
      if (all.size() > kMostLines) all.pop_back();
    }
  }
  return all;
}

// The steps on record thin out with age, so each gets the same width.
class Plot {
 public:
  explicit Plot(const std::vector<Series>& all) {
    std::vector<double> values;
    for (const Series& series : all) {
      for (const auto& [step, late] : series.late) {
        places_[step];
        values.push_back(late);
      }
      high_ = std::max(high_, 1.5 * series.typical);
    }
    size_t place = 0;
    for (auto& [step, x] : places_)
      x = kLeft + kWidth * static_cast<double>(place++) / static_cast<double>(places_.size() - 1);
    // One checkpoint must not flatten all the rest.
    ranges::sort(values);
    high_ = std::max(high_, 1.2 * values[values.size() - 1 - values.size() / 100]);
    low_ = std::min(-high_ / 10, 1.2 * values[values.size() / 100]);
  }

  double y(double late) const { return kTop + kHeight * (high_ - std::clamp(late, low_, high_)) / (high_ - low_); }

  std::string axes() const {
    constexpr size_t kLabels = 8;
    const double decade = std::pow(10, std::floor(std::log10((high_ - low_) / 2)));
    const double tick = decade * ((high_ - low_) / decade > 10 ? 5 : (high_ - low_) / decade > 5 ? 2 : 1);
    std::string svg;
    for (auto index = static_cast<int>(std::ceil(low_ / tick)); index * tick <= high_; ++index) {
      svg += fmt::format(
          R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text class="axis" x="{3}" y="{4:.1f}" text-anchor="end">{5:g} ms</text>)",
          kLeft, y(index * tick), kWidth, kLeft - 6, y(index * tick) + 4, index * tick);
    }
    size_t later = places_.size();
    for (const auto& [step, x] : places_) {
      if (--later % ((places_.size() + kLabels - 1) / kLabels) != 0) continue;
      svg += fmt::format(R"(<text class="axis" x="{:.1f}" y="{}" text-anchor="middle">step {}</text>)", x,
                         kTop + kHeight + 16, step);
    }
    return svg;
  }

  std::string line(const Series& series) const {
    std::string points;
    for (const auto& [step, late] : series.late) points += fmt::format("{:.1f},{:.1f} ", places_.at(step), y(late));
    return fmt::format(R"(<polyline{} points="{}"><title>rank {}</title></polyline>)",
                       series.is_straggler ? R"( class="slow")" : "", points, series.rank);
  }

 private:
  std::map<uint64_t, double> places_;
  double high_ = 1;
  double low_ = 0;
};

}  // namespace

std::string lateness_section(const Report& report) {
  constexpr double kLabelHeight = 13;
  const std::vector<Series> all = series_of(report);
  if (all.empty()) return {};
  const Plot plot(all);
  std::string svg = plot.axes();
  for (auto series = all.rbegin(); series != all.rend(); ++series) svg += plot.line(*series);
  std::multimap<double, int> labels;
  for (const Series& series : all) {
    if (series.is_straggler && labels.size() < kMostNamed)
      labels.emplace(plot.y(series.late.rbegin()->second), series.rank);
  }
  double free = 0;
  for (const auto& [y, rank] : labels) {
    free = std::max(free + kLabelHeight, y + 4);
    svg += fmt::format(R"(<text class="slow" x="{}" y="{:.1f}">rank {}</text>)", kLeft + kWidth + 6, free, rank);
  }
  return fmt::format(R"(<section id="lateness"><h2>Lateness over the steps</h2>
<p>How much longer each rank's own work took than usual for ranks that do the same work. {}Fewer of the older steps are on record.</p>
<div class="wide"><svg width="{}" height="{}" role="img" aria-label="One line for each rank">{}</svg></div></section>
)",
                     all.size() == kMostLines ? fmt::format("These are the latest {} ranks. ", kMostLines) : "",
                     kLeft + kWidth + 76, kTop + kHeight + 24, svg);
}

}  // namespace ncclguard::report::html
