// All JSON output, schema 1: fields may be added, and none may change.
#include <nlohmann/json.hpp>

#include "analysis/lateness.h"
#include "dossier/masking.h"
#include "report/coverage.h"
#include "report/listing.h"
#include "report/report.h"
#include "report/status/status.h"
#include "report/words.h"

namespace ncclguard::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

// ASCII alone, so that no byte from the job can act on a terminal.
std::string print(const Json& document) { return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n"; }

Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }
Json or_null(const std::optional<int>& number) { return number ? Json(*number) : Json(); }
Json rank_json(int rank) { return rank == dossier::kNoRank ? Json() : Json(rank); }

Json site_json(const std::optional<SourceLine>& site) {
  return site ? Json{{"file", site->file}, {"line", site->line}, {"function", site->function}} : Json();
}

Json with_details(Json object, const std::vector<Detail>& details) {
  for (const Detail& detail : details) {
    std::string pointer = "/" + detail.key;
    std::replace(pointer.begin(), pointer.end(), '.', '/');
    std::visit([&](const auto& value) { object[Json::json_pointer(pointer)] = value; }, detail.value);
  }
  return object;
}

template <class Items, class Convert>
Json array_of(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json stack_json(const std::optional<SourceSite>& site) {
  return site ? array_of(site->stack, site_json) : Json::array();
}

Json place_json(const Place& place) {
  const Process* process = place.process;
  const format::Context* gpu = gpu_of(place);
  return {{"rank", rank_json(place.rank)},
          {"node", process != nullptr ? Json(process->node()) : Json()},
          {"pid", process != nullptr ? Json(process->self.pid) : Json()},
          {"gpu", gpu != nullptr ? Json(gpu->device) : Json()},
          {"gpu_uuid", gpu != nullptr ? or_null(dossier::gpu_uuid(*gpu)) : Json()},
          {"pci", gpu != nullptr ? or_null(process->text(gpu->pci)) : Json()}};
}

Json candidate_json(const Candidate& candidate) {
  return with_details({{"rank", rank_json(candidate.rank)},
                       {"title", candidate.title},
                       {"reason", candidate.reason},
                       {"kernel", or_null(candidate.kernel)},
                       {"stream", or_null(candidate.stream)},
                       {"site", site_json(candidate.site)},
                       {"stack", stack_json(candidate.site)}},
                      candidate.details);
}

Json finding_json(const Description& finding) {
  const auto line_json = [](const Line& line) { return Json{{"label", line.label}, {"text", line.text}}; };
  return with_details({{"kind", name(finding.kind)},
                       {"confidence", name(finding.confidence)},
                       {"ranks", ranks_of(finding.where)},
                       {"summary", finding.summary},
                       {"kernel", or_null(finding.kernel)},
                       {"stream", or_null(finding.stream)},
                       {"site", site_json(finding.site)},
                       {"stack", stack_json(finding.site)},
                       {"where", array_of(finding.where, place_json)},
                       {"error", {{"code", or_null(finding.code)}, {"xid", or_null(finding.xid)}}},
                       {"signature", signature(finding)},
                       {"candidates", array_of(finding.candidates, candidate_json)},
                       {"action", name(finding.action)},
                       {"next", or_null(finding.next)},
                       {"evidence", array_of(finding.lines, line_json)}},
                      finding.details);
}

Json findings_json(const Report& report) {
  return array_of(report.findings, [&](const Description& finding) {
    Json object = finding_json(finding);
    object["recovered"] = finding.standing == Standing::kRecovered;
    object["role"] = is_verdict(report, finding) ? "verdict" : is_symptom(finding) ? "symptom" : "other";
    return object;
  });
}

Json incident_json(const Process& process, const Incident& incident) {
  return {{"kind", incident_name(incident.kind)},
          {"time", dossier::rfc3339(process.wall(incident.time))},
          {"code", incident.code},
          {"call", or_null(process.text(incident.call))},
          {"thread", or_null(dossier::padded(incident.thread_name))},
          {"message", or_null(process.text(incident.message))},
          {"repeats", incident.repeats},
          {"recovered", (incident.flags & format::kRecovered) != 0},
          {"rescued", (incident.flags & format::kRescued) != 0}};
}

Json counts_json(const format::Coverage& counts) {
  return {{"kernels", counts.kernels},     {"replayed_kernels", counts.replayed_kernels},
          {"transfers", counts.transfers}, {"replays", counts.replays},
          {"untagged", counts.untagged},   {"collectives", counts.collectives}};
}

Json process_json(const Attempt& attempt, const Process& process, std::string_view role) {
  const format::Process& self = process.self;
  const bool exited = self.ending == format::Ending::kExiting || self.ending == format::Ending::kExited;
  Json object = place_json({attempt.rank_of(process), &process});
  const auto seats = attempt.seats.find(&process);
  object["ranks"] = seats == attempt.seats.end() ? Json::array()
                                                 : array_of(seats->second, [](const auto& seat) { return seat.rank; });
  object["role"] = role;
  object["program"] = or_null(process.text(self.program));
  object["state"] = state_name(process);
  object["status"] = exited ? Json(self.status) : Json();
  object["signal"] = self.ending == format::Ending::kSignaled ? Json(self.status) : Json();
  object["started"] = dossier::rfc3339(process.wall(self.started));
  object["last_seen"] = dossier::rfc3339(process.wall(process.last_seen()));
  object["source"] = process.origin == dossier::Origin::kJournal ? "journal" : "state_record";
  object["path"] = dossier::masked(process.path);
  object["damage"] = or_null(process.damage);
  object.update(counts_json(process.coverage));
  object["incidents"] =
      array_of(process.incidents, [&](const auto& incident) { return incident_json(process, incident); });
  object["annotations"] = Json::object();
  for (const dossier::Fact& note : process.annotations) object["annotations"][note.key] = note.value;
  return object;
}

Json processes_json(const Report& report) {
  const Description& verdict = report.verdict;
  std::set<const Process*> blamed;
  for (const Place& place : verdict.where) blamed.insert(place.process);
  Json array = array_of(report.attempt().processes, [&](const Process* process) {
    return process_json(report.attempt(), *process,
                        blamed.contains(process) ? "cause"
                        : blamed.empty()         ? "member"
                                                 : "victim");
  });
  for (const Process* process : report.attempt().bystanders)
    array.push_back(process_json(report.attempt(), *process, "bystander"));
  return array;
}

Json coverage_json(const Report& report) {
  const Attempt& attempt = report.attempt();
  const Coverage coverage = measure_coverage(attempt);
  Json object{{"ranks_expected", attempt.ranks_expected},
              {"ranks_seen", attempt.ranks_seen()},
              {"ranks_missing", attempt.missing_ranks}};
  object.update(counts_json(coverage.totals));
  for (const Count& check : coverage.checks) object["checks"][std::string(check.key)] = check.count;
  for (const Count& reason : coverage.skipped) object["skipped"][std::string(reason.key)] = reason.count;
  object["outputs_compared"] = coverage.outputs_compared;
  object["not_comparable"] = coverage.not_comparable;
  object["static_nccl"] = !coverage.static_nccl.empty();
  object["unwatched_calls"] = coverage.unwatched_calls;
  object["state_records"] = coverage.from_state_records.size();
  object["full_tables"] = Json::object();
  for (const auto& [table, places] : coverage.full_tables) object["full_tables"][std::string(table)] = ranks_of(places);
  object["unread"] = array_of(report.dossier.gaps, [](const dossier::Gap& gap) {
    return Json{{"path", dossier::masked(gap.path)}, {"cause", gap.cause}};
  });
  return object;
}

Json run_json(const Attempt& attempt) {
  const bool ended =
      ranges::all_of(attempt.processes, [](const Process* process) { return is_gone(end_of(*process)); });
  const format::Pace pace = pace_of(attempt);
  return {{"job", attempt.job},
          {"attempt", attempt.number},
          {"started", dossier::rfc3339(attempt.started)},
          {"ended", ended ? Json(dossier::rfc3339(attempt.last_seen)) : Json()},
          {"live", attempt.live},
          {"simulated", attempt.simulated},
          {"step", pace.steps != 0 ? Json(pace.steps) : Json()},
          {"step_seconds", pace.length != 0 ? Json(pace.length / 1e6) : Json()}};
}

Json activity_json(const ProcessStatus& it) {
  constexpr size_t kMostAwaited = 64;  // or half a job that waits for its other half would fill gigabytes
  const std::vector<int>& awaited = *it.waits_for;
  return {{"rank", rank_json(it.rank)},
          {"node", it.process->node()},
          {"pid", it.process->self.pid},
          {"state", name(it)},
          {"idle_seconds", seconds(it.idle)},
          {"age_seconds", seconds(it.age)},
          {"step", it.process->pace.steps != 0 ? Json(it.process->pace.steps) : Json()},
          {"collective", it.call != nullptr
                             ? Json{{"operation", operation_name(it.call->operation)}, {"number", it.call->number}}
                             : Json()},
          {"site", site_json(it.at->site)},
          {"waits_for", std::span(awaited).first(std::min(awaited.size(), kMostAwaited))}};
}

Json with_tables(Json object, const std::vector<Table>& tables) {
  for (const Table& table : tables) {
    object[table.name] = array_of(table.rows, [](const Row& row) { return with_details(Json::object(), row); });
  }
  return object;
}

}  // namespace

std::string render_json(const Report& report) {
  Json document{{"schema", kSchema}, {"run", run_json(report.attempt())}, {"verdict", finding_json(report.verdict)}};
  document["findings"] = findings_json(report);
  document["processes"] = processes_json(report);
  document["coverage"] = coverage_json(report);
  document["other_runs"] = Json::array();
  for (const Attempt& other : report.dossier.attempts) {
    if (&other != &report.attempt()) document["other_runs"].push_back(run_json(other));
  }
  return print(document);
}

std::string status_json(const Status& status) {
  const Attempt& attempt = status.report.attempt();
  return print({{"schema", kSchema},
                {"time", dossier::rfc3339(status.time)},
                {"run", run_json(attempt)},
                {"state", name(status.condition)},
                {"idle_seconds", seconds(status.idle)},
                {"age_seconds", seconds(status.age)},
                {"awaited", array_of(status.awaited, [](const ProcessStatus* it) { return rank_json(it->rank); })},
                {"verdict", finding_json(status.report.verdict)},
                {"stragglers", array_of(status.stragglers, [](const Description* it) { return finding_json(*it); })},
                {"processes", array_of(status.processes, activity_json)},
                {"ranks_missing", attempt.missing_ranks},
                {"versions", status.versions},
                {"settings", status.settings}});
}

std::string tables_json(const std::vector<Table>& tables) { return print(with_tables({{"schema", kSchema}}, tables)); }

std::string tables_json(const std::string& name, const std::vector<std::vector<Table>>& items) {
  const auto item_json = [](const std::vector<Table>& tables) { return with_tables(Json::object(), tables); };
  return print({{"schema", kSchema}, {name, array_of(items, item_json)}});
}

}  // namespace ncclguard::report
