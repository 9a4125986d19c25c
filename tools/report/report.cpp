#include "report/report.h"

#include <fmt/format.h>

#include <iterator>

#include "analysis/lateness.h"
#include "dossier/masking.h"
#include "report/coverage.h"
#include "report/words.h"

namespace ncclguard::report {
namespace {

constexpr size_t kMostPlaces = 2;
constexpr size_t kMostHelpers = 2;
constexpr size_t kMostGaps = 2;
constexpr size_t kMostAnnotations = 4;
constexpr size_t kMostOtherRuns = 3;

std::string place_phrase(const Place& place, bool with_rank) {
  const std::string rank = with_rank ? rank_phrase(place.rank) + ": " : "";
  if (place.process == nullptr) return rank + "not observed";
  std::string phrase = rank + std::string(place.process->node());
  if (const format::Context* gpu = gpu_of(place)) {
    const std::string uuid = dossier::gpu_uuid(*gpu);
    phrase += fmt::format(", GPU {}{}", gpu->device, uuid.empty() ? "" : " (" + uuid + ")");
  }
  return fmt::format("{}, pid {}", phrase, place.process->self.pid);
}

void add_places(const Description& finding, Lines& lines) {
  const size_t count = finding.where.size();
  for (size_t index = 0; index < std::min(count, kMostPlaces); ++index) {
    lines.push_back({index == 0 ? "where" : "", place_phrase(finding.where[index], count > 1)});
  }
  if (count > kMostPlaces) lines.back().text += fmt::format("; and {} more", count - kMostPlaces);
  const Process* first = count != 0 ? finding.where.front().process : nullptr;
  if (first == nullptr || first->annotations.empty()) return;
  std::vector<std::string> notes;
  for (const dossier::Fact& note : first->annotations) {
    if (notes.size() < kMostAnnotations) notes.push_back(note.key + "=" + note.value);
  }
  lines.push_back({"program", fmt::format("{}", fmt::join(notes, ", "))});
}

std::string counts_phrase(const std::vector<Count>& counts, std::string_view pattern) {
  std::vector<std::string> parts;
  for (const Count& each : counts) {
    if (each.count != 0) parts.push_back(fmt::format(fmt::runtime(pattern), each.count, each.words));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void add_coverage(const Attempt& attempt, Lines& lines) {
  const Coverage coverage = measure_coverage(attempt);
  const format::Coverage& totals = coverage.totals;
  std::string seen = seen_phrase(attempt);
  seen += fmt::format("; {} and {} observed", counted(totals.kernels + totals.replayed_kernels, "kernel"),
                      counted(totals.collectives, "collective"));
  if (totals.untagged != 0) seen += fmt::format(", {} untagged", counted(totals.untagged, "launch"));
  lines.push_back({"coverage", seen});
  if (!coverage.from_state_records.empty()) {
    lines.push_back({"", "only the state record, not the journal, of " + ranks_phrase(coverage.from_state_records)});
  }
  for (const auto& [table, places] : coverage.full_tables)
    lines.push_back(
        {"", fmt::format("the table of {} was full on {}, so some went unrecorded", table, ranks_phrase(places))});
  if (!coverage.static_nccl.empty()) {
    lines.push_back({"", fmt::format("NCCL is linked statically on {}: its kernels were seen, its calls were not seen",
                                     ranks_phrase(coverage.static_nccl))});
  }
  if (!coverage.unwatched_calls.empty()) {
    lines.push_back({"", fmt::format("the job may use calls that this ncclguard cannot watch: {}",
                                     fmt::join(coverage.unwatched_calls, ", "))});
  }
  std::string checks = counts_phrase(coverage.checks, "{1} {0}");
  const bool could_tell = totals.collectives != 0 && coverage.from_state_records.empty();
  if (checks.empty() && could_tell) checks = "none were made";
  if (!checks.empty() && coverage.outputs_compared != 0) {
    checks += fmt::format("; {} compared across ranks", counted(coverage.outputs_compared, "output"));
  }
  if (!checks.empty()) lines.push_back({"checks", checks});
  if (const std::string skipped = counts_phrase(coverage.skipped, "{} ({})"); !skipped.empty()) {
    lines.push_back({"skipped", skipped});
  }
  if (const size_t count = coverage.not_comparable.size(); count != 0) {
    lines.push_back(
        {"outputs", fmt::format("not comparable, as they never agreed: {}{}", coverage.not_comparable.front(),
                                count > 1 ? fmt::format(", and {} more", count - 1) : "")});
  }
}

void add_gaps(const std::vector<dossier::Gap>& gaps, Lines& lines) {
  for (size_t index = 0; index < std::min(gaps.size(), kMostGaps); ++index) {
    lines.push_back(
        {index == 0 ? "unread" : "", fmt::format("{}: {}", dossier::masked(gaps[index].path), gaps[index].cause)});
  }
  if (gaps.size() > kMostGaps) lines.back().text += fmt::format("; and {} more", gaps.size() - kMostGaps);
}

// Beside a cause, helpers that merely ended with the job are not worth a line.
void add_helpers(const Report& report, Lines& lines) {
  const bool has_cause = report.verdict.kind != Kind::kNone && report.verdict.kind != Kind::kUnknown;
  size_t count = 0;
  for (const Process* helper : report.attempt().bystanders) {
    const auto incident = ranges::find_if(helper->incidents, is_open);
    const bool has_incident = incident != helper->incidents.end();
    if (is_untroubled(*helper) || (has_cause && !has_incident) || ++count > kMostHelpers) continue;
    std::string suffered;
    if (has_incident) {
      const std::string_view message = helper->text(incident->message);
      suffered = fmt::format("had an incident ({}{}{}) and ", incident_name(incident->kind),
                             message.empty() ? "" : ": ", message.substr(0, message.find('\n')));
    }
    lines.push_back({count == 1 ? "helper" : "", fmt::format("pid {} ({}) on {} {}{}", helper->self.pid,
                                                             symbols::base_name(helper->text(helper->self.program)),
                                                             helper->node(), suffered, end_phrase(*helper))});
  }
  if (count > kMostHelpers) lines.back().text += fmt::format("; and {} more", count - kMostHelpers);
}

void add_other_runs(const Report& report, Lines& lines) {
  const std::vector<Attempt>& attempts = report.dossier.attempts;
  if (attempts.size() < 2 || report.dossier.partial) return;
  std::vector<std::string> names;
  for (const bool same_job : {true, false}) {
    for (auto other = attempts.rbegin(); other != attempts.rend() && names.size() < kMostOtherRuns; ++other) {
      if (&*other == &report.attempt() || (other->job_index == report.attempt().job_index) != same_job) continue;
      names.push_back(same_job ? fmt::format("attempt {}", other->number)
                               : fmt::format("job {} attempt {}", other->job, other->number));
    }
  }
  const size_t rest = attempts.size() - 1 - names.size();
  lines.push_back(
      {"also here", fmt::format("{}{}; see `ncclguard list`, and choose with --job and --attempt",
                                fmt::join(names, ", "), rest != 0 ? fmt::format(" and {} more", rest) : "")});
}

}  // namespace

Report::Report(const dossier::Dossier& its_dossier, const Diagnosis& its_diagnosis)
    : dossier(its_dossier), diagnosis(its_diagnosis), verdict(describe_verdict(diagnosis)) {
  for (const Ruling& finding : diagnosis.findings) findings.push_back(describe(job(), finding));
}

std::vector<const Description*> Report::stragglers() const {
  std::vector<const Description*> found;
  for (const Description& finding : findings) {
    if (finding.kind == Kind::kStraggler) found.push_back(&finding);
  }
  return found;
}

std::string headline(const Description& finding) {
  std::string kind(finding.kind == Kind::kNcclError   ? "NCCL error"
                   : finding.kind == Kind::kCudaError ? "CUDA error"
                                                      : name(finding.kind));
  std::replace(kind.begin(), kind.end(), '_', ' ');
  if (finding.kind == Kind::kNone || finding.kind == Kind::kUnknown)
    return fmt::format("{}: {}", kind, finding.summary);
  const std::vector<int> blamed = ranks_of(finding.where);
  if (kind.starts_with("rank ") && !blamed.empty()) {
    kind.replace(0, kind.find(' '), ranks_phrase(blamed));
  } else if (!blamed.empty()) {
    kind += " on " + ranks_phrase(blamed);
  }
  return fmt::format("{} ({}): {}", kind, name(finding.confidence), finding.summary);
}

Lines finding_lines(const Description& finding, size_t most_candidates) {
  Lines lines = finding.lines;
  const size_t count = finding.candidates.size();
  for (size_t index = 0; index < std::min(count, most_candidates); ++index) {
    const Candidate& candidate = finding.candidates[index];
    const bool repeats = index != 0 && candidate.reason == finding.candidates[index - 1].reason;
    const std::string reason = candidate.reason.empty() || repeats ? "" : ": " + candidate.reason;
    lines.push_back({index == 0 ? "candidate" : "", fmt::format("{}. {}{}", index + 1, candidate.title, reason)});
  }
  if (count > most_candidates) lines.push_back({"", fmt::format("and {} more in the JSON", count - most_candidates)});
  add_places(finding, lines);
  if (!finding.next.empty()) lines.push_back({"next", finding.next});
  return lines;
}

Lines run_lines(const Report& report) {
  const Attempt& attempt = report.attempt();
  const std::string number = attempt.number != 0 ? fmt::format(" attempt {}", attempt.number) : "";
  Lines lines{{"run", fmt::format("job {}{}, started {}, {} {}", attempt.job, number, dossier::rfc3339(attempt.started),
                                  attempt.live ? "running for" : "recorded for",
                                  duration_phrase(attempt.last_seen - attempt.started))}};
  if (attempt.simulated) lines.push_back({"", "simulated: this ran on the test simulator, not on a GPU"});
  if (const format::Pace pace = pace_of(attempt); pace.steps != 0) lines.push_back({"steps", pace_phrase(pace)});
  add_helpers(report, lines);
  add_coverage(attempt, lines);
  add_gaps(report.dossier.gaps, lines);
  add_other_runs(report, lines);
  return lines;
}

bool is_verdict(const Report& report, const Description& finding) {
  return finding.evidence == report.verdict.evidence && finding.kind == report.verdict.kind;
}

}  // namespace ncclguard::report
