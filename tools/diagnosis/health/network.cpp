// Errors between ranks that no rank's own end explains. A dead peer gives the same errors as a dead link, so this
// takes a port that was seen to fail, or proof that every rank was still there.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnosis/clocks.h"
#include "diagnosis/fate.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/health/nccl_cause.h"
#include "diagnosis/health/peers.h"
#include "diagnosis/words.h"
#include "dossier/liveness.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using Node = std::string_view;

struct RemoteError {
  const Process* process;
  const format::Incident* incident;
  NcclCause cause;
  dossier::WallTime when;  // on the job's one timeline
};
using RemoteErrors = std::vector<RemoteError>;

// Earliest first.
RemoteErrors remote_errors(const Case& job) {
  RemoteErrors errors;
  for (const Process* process : job.attempt.processes) {
    const format::Incident* error = open_incident(*process, format::IncidentKind::kNcclError);
    if (error == nullptr) continue;
    if (const NcclCause cause = nccl_cause(*process, *error); is_remote(cause))
      errors.push_back({process, error, cause, job.clocks().at(*process, error->time)});
  }
  std::stable_sort(errors.begin(), errors.end(), [](auto& a, auto& b) { return a.when < b.when; });
  return errors;
}

struct Flap {
  std::vector<const Process*> witnesses;
  NamedFact port;
};

std::map<Node, Flap> flaps_that_stopped_work(const dossier::Attempt& attempt) {
  std::map<Node, Flap> flaps;
  for (const Process* process : attempt.processes) {
    for (const NamedFact& port : facts_under(*process, fact::kPortFlap)) {
      if (worked_past(*process, port.time)) continue;
      flaps[process->node()].witnesses.push_back(process);
      flaps[process->node()].port = port;
      break;
    }
  }
  return flaps;
}

// Addresses and host names, less those that several nodes have, such as 127.0.0.1.
std::map<std::string_view, Node> node_by_address(const dossier::Attempt& attempt) {
  std::map<std::string_view, Node> nodes;
  const auto add = [&](std::string_view address, Node node) {
    Node& known = nodes.emplace(address, node).first->second;
    if (known != node) known = {};
  };
  for (const Process* process : attempt.processes) {
    add(process->node(), process->node());
    for (const Pair& each : pairs(fact_text(*process, fact::kInterfaces))) add(each.value, process->node());
  }
  std::erase_if(nodes, [](const auto& entry) { return entry.first.empty() || entry.second.empty(); });
  return nodes;
}

// The nodes at the ends of each connection that went unanswered. One that is not known is empty.
std::vector<std::set<Node>> failed_connections(const dossier::Attempt& attempt, const RemoteErrors& errors) {
  const std::map<std::string_view, Node> nodes = node_by_address(attempt);
  std::vector<std::set<Node>> connections;
  for (const RemoteError& error : errors) {
    const std::string_view peer = named_peer(error.process->text(error.incident->message));
    if (error.cause == NcclCause::kPeerClosed || peer.empty()) continue;
    auto node = nodes.find(peer);
    if (node == nodes.end()) node = nodes.find(peer.substr(0, peer.find('.')));
    connections.push_back({error.process->node(), node != nodes.end() ? node->second : Node()});
  }
  return connections;
}

// The one node that is at an end of all of them, or empty.
Node shared_endpoint(const std::vector<std::set<Node>>& connections) {
  std::map<Node, size_t> ends;
  for (const std::set<Node>& connection : connections) {
    for (const Node end : connection) ++ends[end];
  }
  std::erase_if(ends, [&](const auto& entry) { return entry.second != connections.size(); });
  return ends.size() == 1 ? ends.begin()->first : Node();
}

bool all_touch_a_flap(const std::vector<std::set<Node>>& connections, const std::map<Node, Flap>& flaps) {
  return std::all_of(connections.begin(), connections.end(), [&](const std::set<Node>& ends) {
    return std::any_of(ends.begin(), ends.end(), [&](Node end) { return flaps.contains(end); });
  });
}

bool any_cause(const RemoteErrors& errors, NcclCause cause) {
  return std::any_of(errors.begin(), errors.end(), [cause](const RemoteError& each) { return each.cause == cause; });
}

// A process was there if it met an error itself. Retries take many seconds to run out, so after those it is enough
// that it lived until the first error on its own node, whose clock it shares.
bool all_were_there(const Case& job, const RemoteErrors& errors) {
  const dossier::Attempt& attempt = job.attempt;
  if (!attempt.missing_ranks.empty()) return false;
  if (errors.size() == attempt.processes.size()) return true;
  if (!any_cause(errors, NcclCause::kNoAnswer)) return false;
  std::map<Node, dossier::WallTime> first_on;
  for (const RemoteError& error : errors) first_on.emplace(error.process->node(), error.when);
  return std::all_of(attempt.processes.begin(), attempt.processes.end(), [&](const Process* process) {
    if (process->live) return true;
    const auto neighbour = first_on.find(process->node());
    if (neighbour == first_on.end()) return job.clocks().at(*process, process->last_seen()) > errors.front().when;
    return job.clocks().at(*process, process->last_seen() + dossier::kOldestLifeSign) >= neighbour->second;
  });
}

std::string flap_phrase(Node node, const Flap& flap) {
  return fmt::format("the link of {} on {} failed ({})", flap.port.name, node, flap.port.value);
}

Finding describe_errors(const dossier::Attempt& attempt, const RemoteErrors& errors) {
  const RemoteError& first = errors.front();
  std::vector<int> failed;
  for (const RemoteError& error : errors) failed.push_back(attempt.rank_of(*error.process));
  const std::string_view warning = first.process->text(first.incident->message);
  return {
      .kind = Kind::kNetwork,
      .standing = Standing::kLink,
      .action = Action::kRetry,
      .when = first.process->wall(first.incident->time),
      .summary = "connections between ranks failed while every rank was still there",
      .code = first.incident->code,
      .identity = "connections failed",
      .evidence = {{"errors", fmt::format("{} on {}", nccl_result_name(first.incident->code), ranks_phrase(failed))},
                   {"warning", warning.empty() ? "not observed" : std::string(warning)}},
      .next = "retry; if it recurs, have the switches between these nodes checked"};
}

void blame_port(Finding& finding, const dossier::Attempt& attempt, Node node, const Flap& flap) {
  for (const Process* process : flap.witnesses) finding.where.push_back({attempt.rank_of(*process), process});
  finding.action = Action::kDrain;
  finding.summary = flap_phrase(node, flap);
  finding.identity = "link failed";
  finding.next = fmt::format("drain {} and have the cable and switch port of {} checked", node, flap.port.name);
  finding.details.push_back({"endpoint.node", std::string(node)});
  finding.details.push_back({"endpoint.port", std::string(flap.port.name)});
  for (const NamedFact& errors : facts_under(*flap.witnesses.front(), fact::kPortErrors)) {
    if (errors.name == flap.port.name) finding.evidence.push_back({"counters", std::string(errors.value)});
  }
}

void blame_node(Finding& finding, const dossier::Attempt& attempt, Node node) {
  for (const Process* process : attempt.processes) {
    if (process->node() == node) finding.where.push_back({attempt.rank_of(*process), process});
  }
  finding.action = Action::kInvestigate;
  finding.summary = fmt::format("every connection that failed has {} at one end", node);
  finding.identity = "one endpoint";
  finding.next = fmt::format("have the adapters, cables and switch ports of {} checked; retry without it", node);
  finding.details.push_back({"endpoint.node", std::string(node)});
}

void list_flaps(Finding& finding, const dossier::Attempt& attempt, const std::map<Node, Flap>& flaps) {
  finding.summary = fmt::format("a link failed on {}", counted(flaps.size(), "node"));
  finding.identity = "links failed";
  finding.action = Action::kInvestigate;
  finding.next = "have these links checked, and any switch that they share";
  for (const auto& [node, flap] : flaps) {
    if (finding.candidates.size() == kMaxSuspects) break;
    finding.candidates.push_back({.rank = attempt.rank_of(*flap.witnesses.front()),
                                  .title = fmt::format("{} on {}", flap.port.name, node),
                                  .reason = flap_phrase(node, flap)});
  }
}

// A failed link may also just hang the job. But so may much else, and the job may not even use that port.
void note_flaps(const dossier::Attempt& attempt, const std::map<Node, Flap>& flaps, Findings& findings) {
  if (flaps.empty()) return;
  const Flap& flap = flaps.begin()->second;
  Finding& finding = findings.emplace_back(Finding{
      .kind = Kind::kNetwork, .standing = Standing::kRecovered, .when = flap.witnesses.front()->wall(flap.port.time)});
  list_flaps(finding, attempt, flaps);
  finding.summary = flap_phrase(flaps.begin()->first, flap) + "; no NCCL error points at it";
}

}  // namespace

void find_network_failures(const Case& job, Findings& findings) {
  const dossier::Attempt& attempt = job.attempt;
  const RemoteErrors errors = remote_errors(job);
  std::map<Node, Flap> flaps = flaps_that_stopped_work(attempt);
  if (errors.empty()) return note_flaps(attempt, flaps, findings);
  if (std::any_of(findings.begin(), findings.end(), is_cause)) return;

  const std::vector<std::set<Node>> connections = failed_connections(attempt, errors);
  const bool all_there = all_were_there(job, errors);
  const bool only_closed = !any_cause(errors, NcclCause::kNoAnswer) && !any_cause(errors, NcclCause::kRemote);
  if (!all_there && (flaps.empty() || only_closed || !all_touch_a_flap(connections, flaps))) {
    return note_flaps(attempt, flaps, findings);
  }

  Finding finding = describe_errors(attempt, errors);
  const Node endpoint = shared_endpoint(connections);
  if (flaps.contains(endpoint)) {
    blame_port(finding, attempt, endpoint, flaps.at(endpoint));
    finding.confidence = Confidence::kProved;
    finding.evidence.push_back({"endpoint", fmt::format("every connection that failed has {} at one end", endpoint)});
  } else if (flaps.size() == 1 && endpoint.empty()) {
    blame_port(finding, attempt, flaps.begin()->first, flaps.begin()->second);
  } else if (!endpoint.empty() && all_there) {
    blame_node(finding, attempt, endpoint);
  } else if (!flaps.empty()) {
    list_flaps(finding, attempt, flaps);
  }
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
