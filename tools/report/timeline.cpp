#include "report/timeline.h"

#include <fmt/format.h>

#include "report/words.h"
#include "symbols/names.h"

namespace ncclguard::report {
namespace {

Nanos end_of(const Process& process) {
  for (const format::Context& context : process.contexts) {
    if (context.error != 0 && context.blind != 0) return context.blind;
  }
  return process.last_seen();
}

// Shares the time up to `seen` among the spans from `first` on. None begins before it was submitted.
void spread(std::vector<Span>& spans, size_t first, Nanos seen) {
  Nanos cursor = first == 0 ? 0 : spans[first - 1].end;
  for (size_t index = first; index < spans.size(); ++index) {
    Span& span = spans[index];
    span.begin = std::max(cursor, span.launch->time);
    cursor = span.end = span.begin + before(seen, span.begin) / (spans.size() - index);
  }
}

Lane make_lane(const Process& process, const format::Stream& stream, const std::vector<const Launch*>& launches,
               Nanos end) {
  Lane lane{&stream};
  std::vector<Span>& spans = lane.spans;
  const auto pending =
      ranges::find_if(launches, [&](const Launch* launch) { return !process.finished(stream.id, launch->ordinal); });
  size_t placed = 0;
  for (auto launch = launches.begin(); launch != pending; ++launch) {
    spans.push_back({*launch});
    if ((*launch)->seen_finished == 0) continue;
    spread(spans, placed, (*launch)->seen_finished);
    placed = spans.size();
  }
  // No poll timed the rest: the job's own wait or a stream write vouched for them.
  if (pending == launches.end()) {
    spread(spans, placed, stream.moved);
    return lane;
  }
  spans.push_back({*pending, Progress::kFrontier});
  spread(spans, placed, end);
  const Nanos last = spans.back().end;
  for (auto launch = pending + 1; launch != launches.end(); ++launch) {
    spans.push_back({*launch, Progress::kQueued, last, last});
  }
  return lane;
}

}  // namespace

Timeline make_timeline(const Process& process) {
  std::map<uint32_t, std::vector<const Launch*>> by_stream;
  for (const Launch& launch : process.history().launches) {
    if (launch.kind != LaunchKind::kWait && (launch.flags & format::kRefused) == 0) {
      by_stream[launch.stream].push_back(&launch);
    }
  }
  Timeline timeline{end_of(process)};
  for (auto& [id, launches] : by_stream) {
    ranges::stable_sort(launches, [](const Launch* a, const Launch* b) { return a->ordinal < b->ordinal; });
    if (const format::Stream* stream = process.stream(id)) {
      timeline.lanes.push_back(make_lane(process, *stream, launches, timeline.end));
    }
  }
  return timeline;
}

std::string_view name(Progress progress) {
  if (progress == Progress::kFinished) return "finished";
  return progress == Progress::kFrontier ? "first unfinished" : "queued";
}

std::string span_title(const Process& process, const Span& span) {
  const Launch& launch = *span.launch;
  const Collective* collective = launch.collective != 0 ? process.collective(launch.collective) : nullptr;
  std::string group = collective != nullptr ? collective_name(*collective) : "a collective";
  if (launch.kind == LaunchKind::kCollectiveEnd) return "end of " + group;
  if (collective != nullptr) return group;
  if (launch.kind == LaunchKind::kGraph) {
    return fmt::format("graph {}, replay {}", launch.replay.graph, launch.replay.number);
  }
  return symbols::short_name(process.text(launch.name));
}

std::vector<const Process*> most_telling(const Attempt& attempt, const Description& verdict, size_t count) {
  std::vector<const Process*> chosen;
  const auto choose = [&](const Process* process) {
    if (process == nullptr || chosen.size() >= count) return;
    if (ranges::find(chosen, process) == chosen.end()) chosen.push_back(process);
  };
  for (const Place& place : verdict.where) choose(place.process);
  for (const Process* process : attempt.processes) choose(process);
  return chosen;
}

Blame blame_of(const Description& verdict, const Process& process, const Span& span) {
  if (span.progress == Progress::kFinished || verdict.where.empty() || verdict.where[0].process != &process) {
    return Blame::kNone;
  }
  const auto means_it = [&](const auto& entry) {
    return entry.launch != nullptr && entry.launch->stream == span.launch->stream &&
           entry.launch->ordinal == span.launch->ordinal;
  };
  if (means_it(verdict)) return Blame::kCulprit;
  return ranges::any_of(verdict.candidates, means_it) ? Blame::kCandidate : Blame::kNone;
}

}  // namespace ncclguard::report
