#include "diagnosis/fault/candidates.h"

#include <fmt/format.h>

#include "diagnosis/fault/graph.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis::fault {
namespace {

using format::LaunchKind;

constexpr size_t kMaxReplaysListed = 8;

Detail number(std::string key, uint64_t value) { return {std::move(key), static_cast<int64_t>(value)}; }

Detail handle_of(std::string key, const format::Stream& stream) {
  return {std::move(key), fmt::format("{:#x}", stream.handle)};
}

std::string operation_word(const Suspect& suspect) {
  if (suspect.opaque) return "unrecorded";
  if (suspect.communicates) return "collective";
  if (suspect.kind == LaunchKind::kCopy) return "copy";
  return suspect.kind == LaunchKind::kMemset ? "memset" : "kernel";
}

void add_replays(const Scene& scene, const Window& window, const std::string& prefix, std::vector<Detail>& details) {
  size_t listed = 0;
  for (const format::Launch& launch : window.launches) {
    if (graph_of(scene, launch) == nullptr || listed == kMaxReplaysListed) continue;
    std::vector<int64_t> positions;
    for (const format::GraphNode& node : running_nodes(scene, launch)) positions.push_back(node.position);
    const std::string key = fmt::format("{}graphs.{}.", prefix, listed++);
    details.push_back(number(key + "id", launch.replay.graph));
    details.push_back(number(key + "replay", launch.replay.number));
    details.push_back({key + "positions", std::move(positions)});
  }
}

}  // namespace

std::string title_of(const Suspect& suspect) {
  if (suspect.opaque) {
    return suspect.kind == LaunchKind::kGraph ? "a graph's unrecorded nodes" : "launches whose records are missing";
  }
  if (suspect.collective != nullptr) return collective_name(*suspect.collective);
  if (suspect.kind == LaunchKind::kCopy || suspect.kind == LaunchKind::kMemset) {
    const uint64_t bytes = suspect.node ? 0 : suspect.launch.transfer.bytes;
    return "a " + operation_word(suspect) + (bytes != 0 ? " of " + size_phrase(bytes) : "");
  }
  if (!suspect.name.empty()) return symbols::short_name(suspect.name);
  return suspect.communicates ? "a collective" : "a kernel without a name";
}

std::string place_of(const Suspect& suspect) {
  std::string place = fmt::format("launch {}", suspect.launch.ordinal);
  if (suspect.node) {
    place += fmt::format(" (node {} of graph {}, replay {})", suspect.node->position, suspect.launch.replay.graph,
                         suspect.launch.replay.number);
  }
  return suspect.launches > 1 ? fmt::format("{} or {} more like it", place, suspect.launches - 1) : place;
}

std::string brief(const SourceSite& site) {
  return site.line > 0 ? fmt::format("{}:{}", base_name(site.file), site.line) : site.function;
}

std::string window_phrase(const Scene& scene, const Window& window) {
  const std::string stream = stream_label(*scene.process, window.stream->id);
  if (window.first != window.last) return fmt::format("{}, launches {} to {}", stream, window.first, window.last);
  std::string phrase = fmt::format("{}, launch {}", stream, window.first);
  if (window.launches.empty() || graph_of(scene, window.launches[0]) == nullptr) return phrase;
  const format::Launch& replay = window.launches[0];
  return fmt::format("{}: {} of {} in graph {}, replay {}", phrase, running_nodes(scene, replay).size(),
                     counted(graph_of(scene, replay)->nodes, "node"), replay.replay.graph, replay.replay.number);
}

Candidate make_candidate(const Case& job, const Scene& scene, const Suspect& suspect) {
  const dossier::Process& process = *scene.process;
  const std::string stream = stream_label(process, suspect.window->stream->id);
  const std::optional<SourceSite> site = site_of(job, process, suspect.site);
  Candidate candidate{
      .rank = job.attempt.rank_of(process, scene.context.id),
      .title = fmt::format("{} on {}{}", title_of(suspect), stream, site ? ", from " + brief(*site) : ""),
      .reason = fmt::format("{}", fmt::join(suspect.reasons, "; ")),
      .kernel = suspect.kind == LaunchKind::kKernel ? symbols::demangle(suspect.name) : "",
      .stream = stream,
      .site = site,
      .details = {{"operation", operation_word(suspect)},
                  handle_of("stream_handle", *suspect.window->stream),
                  number("launch", suspect.launch.ordinal),
                  number("launches", suspect.launches)},
  };
  if (suspect.launch.kind == LaunchKind::kGraph) {
    candidate.details.push_back(number("graph.id", suspect.launch.replay.graph));
    candidate.details.push_back(number("graph.replay", suspect.launch.replay.number));
  }
  if (suspect.node) candidate.details.push_back(number("graph.position", suspect.node->position));
  if (suspect.collective != nullptr) {
    for (Detail& detail : collective_details(*suspect.collective)) candidate.details.push_back(std::move(detail));
  }
  return candidate;
}

std::vector<Detail> window_details(const Scene& scene, const std::vector<Window>& windows) {
  std::vector<Detail> details;
  for (size_t index = 0; index < windows.size(); ++index) {
    const Window& window = windows[index];
    const std::string prefix = fmt::format("windows.{}.", index);
    details.push_back({prefix + "stream", stream_label(*scene.process, window.stream->id)});
    details.push_back(handle_of(prefix + "stream_handle", *window.stream));
    details.push_back(number(prefix + "first", window.first));
    details.push_back(number(prefix + "last", window.last));
    details.push_back({prefix + "polled_in_time", window.fresh});
    add_replays(scene, window, prefix, details);
  }
  return details;
}

}  // namespace ncclguard::diagnosis::fault
