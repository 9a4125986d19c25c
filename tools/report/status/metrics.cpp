// The status in Prometheus's text format. A job of any size gives a few dozen series, and no label holds a duration.
#include <fmt/format.h>

#include "report/printable.h"
#include "report/status/status.h"
#include "rules/rules.h"

namespace ncclguard::report {
namespace {

constexpr size_t kMostRanks = 16;
constexpr size_t kLongestLabel = 200;

using Labels = std::vector<std::pair<std::string_view, std::string>>;

std::string label_value(std::string_view raw) {
  std::string text = "\"";
  for (const char c : printable(raw, kLongestLabel)) {
    if (c == '\\' || c == '"') text += '\\';
    text += c;
  }
  return text + '"';
}

std::string site_label(const std::optional<SourceSite>& site) { return site ? brief(*site) : ""; }

class Exposition {
 public:
  // Prometheus keeps the label `job` for its own scrape jobs.
  explicit Exposition(const Attempt& attempt) : job_("job_name=" + label_value(attempt.job)) {}

  Exposition& gauge(std::string_view name, std::string_view help) {
    name_ = fmt::format("ncclguard_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name_, help);
    return *this;
  }

  template <class Number>
  void set(Number value, const Labels& labels = {}) {
    std::string series = name_ + "{" + job_;
    for (const auto& [label, raw] : labels) series += fmt::format(",{}={}", label, label_value(raw));
    // A repeated series spoils the whole file.
    if (written_.insert(series).second) text_ += fmt::format("{}}} {}\n", series, value);
  }

  const std::string& text() const { return text_; }

 private:
  std::string job_;
  std::string name_;
  std::set<std::string> written_;
  std::string text_;
};

void add_progress(const Status& status, Exposition& out) {
  const Attempt& attempt = status.report.attempt();
  out.gauge("info", "The version of the shim in the job.")
      .set(1, {{"version", fmt::to_string(fmt::join(status.versions, " "))}});
  out.gauge("attempt", "The job's attempt, from 1.").set(attempt.number);
  out.gauge("running", "1 while a process of the job lives.").set(status.is_alive() ? 1 : 0);
  out.gauge("hung", "1 while the job's hang is confirmed.").set(status.condition == Condition::kHung ? 1 : 0);
  out.gauge("idle_seconds", "The time since any rank made progress.").set(seconds(status.idle));
  out.gauge("record_age_seconds", "The age of the oldest record of a process that has not ended.")
      .set(seconds(status.age));
  out.gauge("refresh_timestamp_seconds", "When these metrics were written.").set(status.time / kSecond);
  if (!status.is_alive())
    out.gauge("end_timestamp_seconds", "The job's last sign of life.").set(attempt.last_seen / kSecond);
  if (status.pace.steps != 0) out.gauge("step", "The newest step that has finished.").set(status.pace.steps);
  if (status.pace.length != 0)
    out.gauge("step_duration_seconds", "How long a step takes.").set(status.pace.length / 1e6);

  std::map<std::string_view, size_t> by_state{
      {"running", 0}, {"waiting", 0}, {"not_observed", attempt.missing_ranks.size()}};
  for (const ProcessStatus& it : status.processes) ++by_state[name(it)];
  out.gauge("processes", "The job's processes in each state.");
  for (const auto& [state, count] : by_state) out.set(count, {{"state", std::string(state)}});
}

void add_findings(const Status& status, Exposition& out) {
  out.gauge("awaited_rank", "1 for a rank that the others have long been waiting for.");
  for (const ProcessStatus* it : std::span(status.awaited).first(std::min(status.awaited.size(), kMostRanks))) {
    out.set(1, {{"rank", std::to_string(it->rank)},
                {"node", std::string(it->process->node())},
                {"site", site_label(it->at->site)}});
  }
  out.gauge("straggler_lost_ratio", "The share of the job's time that is lost to a slow rank.");
  for (const Description* finding : status.stragglers) {
    const auto& straggler = static_cast<const Straggler&>(*finding->evidence);
    for (const Place& place : std::span(finding->where).first(std::min(finding->where.size(), kMostRanks))) {
      out.set(straggler.lost_share, {{"rank", std::to_string(place.rank)},
                                     {"node", std::string(place.process->node())},
                                     {"on", straggler.on_host ? "host" : "gpu"},
                                     {"action", std::string(name(finding->action))}});
    }
  }
  const Description& verdict = status.report.verdict;
  const bool has_verdict = verdict.kind != Kind::kNone;
  out.gauge("verdict", "1 with the job's verdict, or 0 with the kind none.")
      .set(has_verdict ? 1 : 0, {{"kind", std::string(name(verdict.kind))},
                                 {"action", std::string(name(verdict.action))},
                                 {"confidence", std::string(name(verdict.confidence))},
                                 {"ranks", fmt::to_string(fmt::join(ranks_of(verdict.where), ","))},
                                 {"node", nodes_phrase(verdict.where)},
                                 {"site", site_label(verdict.site)},
                                 {"signature", has_verdict ? signature(verdict) : ""}});
}

}  // namespace

std::string status_metrics(const Status& status) {
  Exposition out(status.report.attempt());
  add_progress(status, out);
  add_findings(status, out);
  return out.text();
}

}  // namespace ncclguard::report
