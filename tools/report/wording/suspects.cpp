#include "report/wording/suspects.h"
#include "analysis/fault/graph.h"

namespace ncclguard::report {
namespace {

constexpr size_t kMostWindowsShown = 4;
constexpr size_t kMostReplaysListed = 8;

std::string operation_word(const Suspect& suspect) {
  if (suspect.opaque) return "unrecorded";
  if (suspect.communicates) return "collective";
  return suspect.kind == LaunchKind::kCopy ? "copy" : suspect.kind == LaunchKind::kMemset ? "memset" : "kernel";
}

// By QueueState.
constexpr std::array kPositions{"first unfinished on its stream",
                                "the last to finish on its stream, which a kernel can do before the GPU stops",
                                "it finished shortly before the GPU stopped",
                                "inside its stream's window",
                                "submitted by a second thread at the same moment, so it may have run first",
                                "a dependent launch, which starts before its predecessor ends",
                                "it may have faulted before the mark beside it had run",
                                "if all its threads faulted as it began, they may have held up the mark beside it",
                                "queued behind unfinished work at the last poll",
                                "waiting for another stream at the last poll"};

std::string reason_phrase(const Process& process, const Suspect& suspect, Reason reason) {
  switch (reason) {
      // clang-format off
    case Reason::kHoldsAssert: return "the assert stands in this kernel";
    case Reason::kNamedByCoreDump: return "the core dump names this kernel";
    case Reason::kHoldsPc: return "the faulting instruction is in this kernel";
    case Reason::kAlikeName: return "its name resembles the assert's file";
    case Reason::kTritonAssert: return "the assert is in Triton code";
    case Reason::kCommunicates: return "a collective, which a fault elsewhere also freezes";
    case Reason::kAwaitsPeers: return "it still waited for " + ranks_phrase(suspect.awaited);
    case Reason::kCheckedTransfer: return "the driver checks a transfer's addresses when it is submitted";
    case Reason::kUsesFreed: return "it points into memory that was freed";
    case Reason::kPointsAtFault: return "one of its arguments points at the faulting address";
    case Reason::kUsesAllocation: return "one of its arguments points into the allocation at the fault";
    case Reason::kReachesFault: return "its arguments alone can lead to the faulting address";
    case Reason::kSubmittedAfter: return "submitted as the error was already surfacing";
    case Reason::kDueFirst: return "of the running kernels it was due to end first";
    case Reason::kMovedLater:
      return fmt::format("its stream still moved when {} was overdue", stream_label(process, suspect.overdue_stream));
    case Reason::kPosition: break;
      // clang-format on
  }
  if (suspect.node && suspect.position == QueueState::kFrontier) return "inside the replay that was running";
  if (suspect.node && suspect.position == QueueState::kQueued) return "behind a mark that did not run";
  if (suspect.node && suspect.position == QueueState::kUnpolled) return "inside a replay that had not finished";
  return kPositions.at(static_cast<size_t>(suspect.position));
}

std::string reasons_of(const Process& process, const Suspect& suspect) {
  std::vector<std::string> parts;
  parts.reserve(suspect.reasons.size());
  for (const Reason reason : suspect.reasons) parts.push_back(reason_phrase(process, suspect, reason));
  return joined(parts);
}

Candidate candidate_of(const Job& job, const Place& place, const Suspect& suspect) {
  const Launch& launch = suspect.launch;
  const std::string stream = stream_label(*place.process, launch.stream);
  const std::optional<SourceSite> site = job.site(*place.process, suspect.site);
  Details details{{"operation", operation_word(suspect)},
                  {"stream_handle", hex(suspect.window->stream->handle)},
                  {"launch", launch.ordinal},
                  {"launches", suspect.launches}};
  if (launch.kind == LaunchKind::kGraph)
    details.insert(details.end(), {{"graph.id", launch.replay.graph}, {"graph.replay", launch.replay.number}});
  if (suspect.node) details.emplace_back("graph.position", suspect.node->position);
  if (suspect.collective != nullptr) ranges::copy(collective_details(*suspect.collective), std::back_inserter(details));
  return {place.rank,
          fmt::format("{} on {}{}", title_of(suspect), stream, site ? ", from " + brief(*site) : ""),
          reasons_of(*place.process, suspect),
          site,
          details,
          symbols::demangle(suspect.kernel()),
          stream,
          &launch};
}

template <class Size>
std::string size_of(const Size (&size)[3]) {
  return fmt::to_string(fmt::join(size, size + (size[2] > 1 ? 3 : size[1] > 1 ? 2 : 1), "x"));
}

void note_culprit(const Job& job, const Process& process, const Suspect& culprit, Description& out) {
  std::string kernel = title_of(culprit);
  if (culprit.collective != nullptr && !culprit.name.empty()) kernel += " in " + symbols::short_name(culprit.name);
  if (const format::KernelShape* shape = culprit.shape(); shape != nullptr && shape->grid[0] != 0) {
    kernel += fmt::format("   grid {}, block {}", size_of(shape->grid), size_of(shape->block));
  }
  out.line("kernel", kernel);
  const Launch& launch = culprit.launch;
  std::string stream = fmt::format("{}, launch {}", out.stream, launch.ordinal);
  if (culprit.node)
    stream += fmt::format(" (node {} of graph {}, replay {})", culprit.node->position, launch.replay.graph,
                          launch.replay.number);
  if (culprit.launches > 1) stream += fmt::format(" or {} more like it", culprit.launches - 1);
  if (culprit.window->first > 1 && culprit.window->finished == 0)
    stream += fmt::format("; {} had finished", culprit.window->first - 1);
  out.line("stream", stream);
  note_site(job, process, culprit.node ? "captured" : "launched", culprit.site, out);
}

std::string why_undecided(const FaultContext& context, const Attribution& blame) {
  const std::vector<Suspect>& all = blame.candidates;
  if (context.may_be_another_clients()) return "MPS reports a fault to all its clients, and does not say whose it was";
  if (blame.may_be_elsewhere) return "there was no room to record all the streams and contexts that had work";
  if (ranges::any_of(all, [](const Suspect& it) { return is_overflow(*it.window->stream); }))
    return "the table of streams was full, so it is not known which launches on further streams had finished";
  if (context.process->self.tags == format::TagMode::kCollective) return "only collectives were tagged";
  if (all[0].opaque) return "the records of what was running are missing";
  if (ranges::count(all, all[0].window, &Suspect::window) != std::ssize(all))
    return "a fault freezes every stream, and several were busy";
  if (context.dump_came_late()) return "before a core dump, a kernel can finish after its wild store";
  if (ranges::count(all, QueueState::kJustFinished, &Suspect::position) != 0)
    return "a kernel can finish after such a fault";
  if (all.back().position == QueueState::kDependent) return "dependent launches run side by side";
  if (all[0].node) return "the graph's marks do not tell these nodes apart";
  if (all[0].window->fresh) return "no tag tells these launches apart";
  return fmt::format("the last poll came {} before the error, and the stream may have run on",
                     duration_phrase(poll_gap(context, *all[0].window->stream)));
}

std::string why(const FaultContext& context, const Attribution& blame) {
  if (context.comes_from_outside()) return "this error comes from outside the process's own work";
  switch (blame.basis) {
      // clang-format off
    case Basis::kNoSuspect: return "no recorded operation was pending";
    case Basis::kUndecided: return "undecided: " + why_undecided(context, blame);
    case Basis::kRanking: return reasons_of(*context.process, blame.candidates[0]);
    case Basis::kAlone: return "nothing else that was pending can have caused it";
    case Basis::kStreamWrites: return "stream writes and marks read after the error leave no other candidate";
    case Basis::kAssertText: return "the assert's text fits no other pending kernel";
    case Basis::kPc: return "the GPU recorded the faulting instruction, which is in this kernel";
    default: return "the driver's core dump names it";
      // clang-format on
  }
}

// Returns how a line says it: "stream 2, launches 40 to 64".
std::string add_window(const FaultContext& context, const Window& window, const std::string& key, Description& out) {
  const std::string stream = stream_label(*context.process, window.stream->id);
  out.add({{key + "stream", stream},
           {key + "stream_handle", hex(window.stream->handle)},
           {key + "first", window.first},
           {key + "last", window.last},
           {key + "polled_in_time", window.fresh}});
  std::string nodes;
  size_t listed = 0;
  for (const Launch& launch : window.launches) {
    const format::Graph* graph = graph_of(context, launch);
    if (graph == nullptr || listed == kMostReplaysListed) continue;
    std::vector<uint32_t> positions;
    for (const OpenNode& open : open_nodes(context, launch)) positions.push_back(open.node.position);
    const std::string replay = fmt::format("{}graphs.{}.", key, listed++);
    out.add({{replay + "id", graph->id}, {replay + "replay", launch.replay.number}, {replay + "positions", positions}});
    nodes = fmt::format(": {} of {} in graph {}, replay {}", positions.size(), counted(graph->nodes, "node"), graph->id,
                        launch.replay.number);
  }
  if (window.first == window.last) return fmt::format("{}, launch {}{}", stream, window.first, nodes);
  return fmt::format("{}, launches {} to {}", stream, window.first, window.last);
}

}  // namespace

std::string title_of(const Suspect& suspect) {
  if (suspect.opaque)
    return suspect.kind == LaunchKind::kGraph ? "a graph's unrecorded nodes" : "launches whose records are missing";
  if (suspect.collective != nullptr) return collective_name(*suspect.collective);
  if (suspect.kind == LaunchKind::kCopy || suspect.kind == LaunchKind::kMemset) {
    const uint64_t bytes = suspect.node ? 0 : suspect.launch.transfer.bytes;
    return "a " + operation_word(suspect) + (bytes != 0 ? " of " + size_phrase(bytes) : "");
  }
  if (!suspect.name.empty()) return symbols::short_name(suspect.name);
  return suspect.communicates ? "a collective" : "a kernel without a name";
}

void note_suspects(const Job& job, const Fault& fault, Description& out) {
  const Attribution& blame = fault.attribution;
  for (const Suspect& suspect : blame.candidates) {
    if (out.candidates.size() < kMaxCandidates) out.candidates.push_back(candidate_of(job, fault.place, suspect));
  }
  out.stream = fault.shared([&](const Suspect& it) { return stream_label(*fault.context.process, it.launch.stream); });
  if (const Suspect* culprit = blame.culprit()) {
    out.details = out.candidates[0].details;
    out.launch = &culprit->launch;
    out.collective = culprit->collective;
    if (out.candidates.size() == 1) out.candidates.clear();
    note_culprit(job, *fault.context.process, *culprit, out);
  } else if (blame.in_one_replay()) {
    const format::Replay& replay = blame.candidates[0].launch.replay;
    out.add({{"graph.id", replay.graph}, {"graph.replay", replay.number}});
  }
}

void note_grounds(const Fault& fault, Description& out) {
  const std::vector<Window>& windows = fault.attribution.windows;
  out.line("why", why(fault.context, fault.attribution));
  std::vector<std::string> parts;
  parts.reserve(windows.size());
  for (const Window& it : windows)
    parts.push_back(add_window(fault.context, it, fmt::format("windows.{}.", parts.size()), out));
  parts.resize(std::min(parts.size(), kMostWindowsShown));
  if (windows.size() > parts.size()) parts.push_back(counted(windows.size() - parts.size(), "more stream"));
  if (!fault.attribution.proved()) out.line("window", joined(parts));
}

}  // namespace ncclguard::report
