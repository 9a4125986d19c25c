#include "report/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnosis/words.h"
#include "symbols/names.h"

namespace ncclguard::report {
namespace {

using format::Launch;
using format::LaunchKind;
using format::Nanos;

Nanos end_of(const dossier::Process& process) {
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
    cursor = span.end = span.begin + (seen - std::min(seen, span.begin)) / (spans.size() - index);
  }
}

Lane make_lane(const dossier::Process& process, const format::Stream& stream,
               const std::vector<const Launch*>& launches, Nanos end) {
  Lane lane{&stream};
  std::vector<Span>& spans = lane.spans;
  const auto pending = std::find_if(launches.begin(), launches.end(), [&](const Launch* launch) {
    return !process.finished(stream.id, launch->ordinal);
  });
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

Timeline make_timeline(const dossier::Process& process) {
  std::map<uint32_t, std::vector<const Launch*>> by_stream;
  for (const Launch& launch : process.history().launches) {
    if (launch.kind != LaunchKind::kWait && (launch.flags & format::kRefused) == 0) {
      by_stream[launch.stream].push_back(&launch);
    }
  }
  Timeline timeline{end_of(process)};
  for (auto& [id, launches] : by_stream) {
    std::stable_sort(launches.begin(), launches.end(),
                     [](const Launch* a, const Launch* b) { return a->ordinal < b->ordinal; });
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

std::string span_title(const dossier::Process& process, const Span& span) {
  const Launch& launch = *span.launch;
  const format::Collective* collective = launch.collective != 0 ? process.collective(launch.collective) : nullptr;
  std::string group = collective != nullptr ? diagnosis::collective_name(*collective) : "a collective";
  if (launch.kind == LaunchKind::kCollectiveEnd) return "end of " + group;
  if (collective != nullptr) return group;
  if (launch.kind == LaunchKind::kGraph) {
    return fmt::format("graph {}, replay {}", launch.replay.graph, launch.replay.number);
  }
  return symbols::short_name(process.text(launch.name));
}

std::vector<const dossier::Process*> most_telling(const dossier::Attempt& attempt, const diagnosis::Finding& verdict,
                                                  size_t count) {
  std::vector<const dossier::Process*> chosen;
  const auto choose = [&](const dossier::Process* process) {
    if (process == nullptr || chosen.size() >= count) return;
    if (std::find(chosen.begin(), chosen.end(), process) == chosen.end()) chosen.push_back(process);
  };
  for (const diagnosis::Place& place : verdict.where) choose(place.process);
  for (const dossier::Process* process : attempt.processes) choose(process);
  return chosen;
}

std::optional<int64_t> number_in(const std::vector<diagnosis::Detail>& details, std::string_view key) {
  for (const diagnosis::Detail& detail : details) {
    const int64_t* number = std::get_if<int64_t>(&detail.value);
    if (detail.key == key && number != nullptr) return *number;
  }
  return std::nullopt;
}

Blame blame_of(const diagnosis::Finding& verdict, const dossier::Process& process, const Span& span) {
  if (span.progress == Progress::kFinished || verdict.where.empty() || verdict.where[0].process != &process) {
    return Blame::kNone;
  }
  const auto means_it = [&](const auto& entry) {
    return number_in(entry.details, "launch") == static_cast<int64_t>(span.launch->ordinal) &&
           entry.stream == diagnosis::stream_label(process, span.launch->stream);
  };
  if (means_it(verdict)) return Blame::kCulprit;
  return std::any_of(verdict.candidates.begin(), verdict.candidates.end(), means_it) ? Blame::kCandidate : Blame::kNone;
}

}  // namespace ncclguard::report
