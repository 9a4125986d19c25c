#include "analysis/fault/window.h"

#include "analysis/fault/graph.h"
#include "analysis/fault/ordering.h"
#include "analysis/fault/pace.h"
#include "analysis/overflow.h"
#include "analysis/stuck.h"

namespace ncclguard::diagnosis {
namespace {

// Event queries go on answering for some milliseconds after a fault, so a poll this close to their end came after it.
constexpr Nanos kFreshGap = 3 * kMillisecond;
// The simulated driver goes on for a quarter of a second, since it shares its CPUs with the poller.
constexpr Nanos kSimulatedFreshGap = 200 * kMillisecond;

void sort_by_ordinal(std::vector<Launch>& launches) {
  ranges::stable_sort(launches, [](const Launch& a, const Launch& b) { return a.ordinal < b.ordinal; });
  launches.erase(std::unique(launches.begin(), launches.end(),
                             [](const Launch& a, const Launch& b) { return a.ordinal == b.ordinal; }),
                 launches.end());
}

void close_at_missing_write(Window& window) {
  const auto end = window.launches.end();
  auto marked = std::find_if(window.launches.begin(), end, [&](const Launch& launch) {
    return launch.ordinal > window.stream->marked && has(launch, format::kMarked) && !has(launch, format::kRefused);
  });
  if (marked == end) return;
  while (std::next(marked) != end && has(*std::next(marked), format::kOverlapped)) ++marked;
  window.close_at(marked->ordinal);
}

// A late poll came after the fault too if the frontier had by then stood far longer than that kernel ever takes. Its
// usual time is known only to within the time between polls.
bool was_seen_frozen(const FaultContext& fault, const Window& window) {
  constexpr Nanos kTimesUsual = 4;
  constexpr Nanos kTimesGap = 2;
  if (window.launches.empty() || window.launches[0].ordinal != window.first) return false;
  const format::Stream& stream = *window.stream;
  const Launch& frontier = window.launches[0];
  const Nanos stood = standing_time(stream, frontier);
  const Nanos doubt = kTimesGap * poll_gap(fault, stream);
  if (stream.moved == 0 || stood <= doubt) return false;
  const std::optional<Nanos> usual = Pace(*fault.process).usual(frontier);
  return usual && stood - doubt > kTimesUsual * *usual;
}

// `unseen` is what no poll saw finished.
Window open_window(const FaultContext& fault, const format::Stream& stream, std::vector<Launch> unseen) {
  if (stream.held.seq != 0 && stream.held.ordinal > stream.finished) unseen.push_back(stream.held);
  sort_by_ordinal(unseen);
  Window window{.stream = &stream, .first = std::max(stream.finished, stream.marked) + 1, .last = stream.submitted};
  if (!unseen.empty()) window.last = std::max(window.last, unseen.back().ordinal);
  window.launches = std::move(unseen);
  window.begin_at(window.first);
  if (fault.marks_final() && !is_overflow(stream)) {
    close_at_missing_write(window);
    narrow_by_marks(fault, window);
  }
  const Nanos fresh_gap = fault.process->simulated() ? kSimulatedFreshGap : kFreshGap;
  window.fresh = window.first == stream.finished + 1 && stream.polled != 0 &&
                 (poll_gap(fault, stream) <= fresh_gap || was_seen_frozen(fault, window));
  return window;
}

void reach_back(const FaultContext& fault, const format::Stream& stream, std::vector<Window>& windows) {
  constexpr uint64_t kLaunchesBack = 8;
  auto window = ranges::find_if(windows, [&](const Window& w) { return w.stream == &stream; });
  if (window == windows.end()) {
    window = windows.insert(window, {.stream = &stream, .first = stream.finished + 1, .last = stream.finished});
  }
  if (window->inside_replay && !fault.dump_came_late()) return;
  window->finished = window->first - 1;
  window->first -= std::min(window->finished, kLaunchesBack);
  for (const Launch& launch : fault.process->history().launches) {
    const bool inside = launch.ordinal >= window->first && launch.ordinal <= window->finished;
    if (launch.stream == stream.id && inside) window->launches.push_back(launch);
  }
  sort_by_ordinal(window->launches);
}

void include_just_finished(const FaultContext& fault, std::vector<Window>& windows) {
  constexpr Nanos kLately = 100 * kMillisecond;
  Nanos latest = 0;
  for (const format::Stream& stream : fault.process->streams) {
    if (stream.context == fault.context.id) latest = std::max(latest, stream.moved);
  }
  for (const format::Stream& stream : fault.process->streams) {
    const bool has_finished = stream.finished != 0 && stream.finished <= stream.submitted;
    if (stream.context == fault.context.id && has_finished && latest - stream.moved <= kLately) {
      reach_back(fault, stream, windows);
    }
  }
}

}  // namespace

void Window::begin_at(uint64_t ordinal) {
  first = ordinal;
  std::erase_if(launches, [&](const Launch& launch) { return launch.ordinal < first; });
}

void Window::close_at(uint64_t ordinal) {
  last = ordinal;
  closed = true;
  std::erase_if(launches, [&](const Launch& launch) { return launch.ordinal > last; });
}

Nanos poll_gap(const FaultContext& fault, const format::Stream& stream) {
  Nanos blind = fault.context.blind != 0 ? fault.context.blind : fault.time;
  // No poll meets the error while the driver dumps its core: they just stop, or go on seeing frozen streams.
  if (fault.context.blind == 0 && fault.autopsy) {
    blind = 0;
    for (const format::Stream& each : fault.process->streams) blind = std::max(blind, each.polled);
  }
  return before(blind, stream.polled);
}

std::vector<Window> find_windows(const FaultContext& fault) {
  const Process& process = *fault.process;
  std::unordered_map<uint32_t, std::vector<Launch>> unseen;
  for (const Launch& launch : process.history().launches) {
    const format::Stream* stream = process.stream(launch.stream);
    if (stream != nullptr && launch.ordinal > stream->finished) unseen[launch.stream].push_back(launch);
  }
  std::vector<Window> windows;
  for (const format::Stream& stream : process.streams) {
    if (stream.context != fault.context.id) continue;
    Window window = open_window(fault, stream, std::move(unseen[stream.id]));
    if (window.first != 0 && window.first <= window.last) windows.push_back(std::move(window));
  }
  apply_ordering(windows);
  if (fault.may_have_finished()) include_just_finished(fault, windows);
  return windows;
}

}  // namespace ncclguard::diagnosis
