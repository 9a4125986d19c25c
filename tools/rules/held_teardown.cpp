// NCCL does not destroy a communicator while a graph that captured one of its operations lives.
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

// A graph that was never replayed shows only that it holds some communicator.
const format::Graph* graph_holding(const Process& process, uint32_t communicator) {
  const dossier::History& history = process.history();
  for (const format::Graph& graph : history.graphs) {
    if (has(graph, format::kGraphDestroyed)) continue;
    const auto replayed = [&](const Collective& it) { return it.graph == graph.id && it.communicator == communicator; };
    const auto captured = [&](const format::GraphNode& it) {
      return it.graph == graph.id && has(it, format::kNcclKernel);
    };
    if (ranges::any_of(history.collectives, replayed) ||
        ((graph.replays == 0 || process.communicators.size() == 1) &&
         (has(graph, format::kGraphCommunicates) || ranges::any_of(history.graph_nodes, captured)))) {
      return &graph;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<HeldTeardown> find_held_teardowns(const Job& job) {
  if (first_stuck(job) == nullptr) return {};
  HeldTeardown found{{.action = Action::kFixCode}};
  size_t examined = 0;
  for (const Process* process : job.attempt.processes) {
    const format::Thread* thread = thread_in_teardown(*process);
    if (thread == nullptr && end_of(*process) != End::kFinished) return {};
    if (thread == nullptr || ++examined > kMaxSuspects) continue;
    const format::Graph* graph = graph_holding(*process, thread->communicator);
    if (graph == nullptr) continue;
    found.where.push_back(place_in(job.attempt, *process, thread->communicator));
    if (found.graph != nullptr) continue;
    found.thread = thread;
    found.graph = graph;
    found.when = job.clocks.at(*process, thread->entered);
    found.site = job.site(*process, thread->site);
    found.identity = "graph " + site_key(job.site(*process, graph->site));
  }
  return found.graph != nullptr ? std::vector{found} : std::vector<HeldTeardown>();
}

}  // namespace ncclguard::diagnosis
