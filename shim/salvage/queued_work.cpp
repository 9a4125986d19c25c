#include "salvage/queued_work.h"

#include <algorithm>

#include "comm/request.h"
#include "incident/incident.h"
#include "incident/lookup.h"
#include "options/options.h"
#include "progress/faults.h"
#include "progress/graph_sources.h"
#include "publish/wording.h"
#include "safe/racy.h"
#include "safe/system.h"
#include "salvage/failure.h"

namespace ncclguard::salvage {
namespace {

using format::Collective;
using format::Launch;
using progress::Position;

constexpr uint64_t kStuckAfter = 3 * safe::kSecond;
constexpr uint64_t kPause = 200 * safe::kMicrosecond;

// Nothing more runs in a context that has faulted. Its evidence is complete once the fault is recorded.
bool can_run(const progress::Stream& stream) {
  const progress::Context* context = stream.context;
  return context != nullptr && context->fault_recorded == 0;
}

// The poller follows only tagged work, and stops at exit. Asking a stream that is capturing would end its capture.
void ask_driver(const Position& end) {
  const format::Stream& record = *end.stream->record;
  progress::Context* context = end.stream->context;
  const bool is_polled = safe::load(record.tagged) > safe::load(record.finished) &&
                         safe::now() < std::max(safe::load(record.polled), safe::load(record.moved)) + safe::kSecond;
  CUstream handle =
      (safe::load(record.flags) & format::kDefaultStream) != 0 ? CU_STREAM_LEGACY : end.stream->handle.load();
  if (is_polled || context == nullptr || handle == nullptr || progress::any_capture_open()) return;
  const loader::CurrentContext current(context->handle);
  const CUresult result = loader::driver().cuStreamQuery(handle);
  if (result == CUDA_SUCCESS) end.mark_finished();
  if (progress::is_sticky(result)) progress::poller_met_fault(*context, result);
}

bool is_over(const Position& end) {
  if (end.finished() || !can_run(*end.stream)) return true;
  const Launch* frontier = incident::frontier_of(*end.stream->record);
  // A wait for another stream changes no memory.
  const Launch* next = incident::launch_after(*end.stream->record, incident::finished_through(*end.stream->record));
  if (frontier != nullptr ? frontier->ordinal > end.ordinal : next != nullptr) return true;
  ask_driver(end);
  return end.finished();
}

std::vector<Position> unfinished_ends() {
  std::vector<Position> ends;
  for (progress::Stream* stream : progress::all_streams()) {
    const Position end{stream, stream->id(), safe::load(stream->record->submitted)};
    if (!is_over(end)) ends.push_back(end);
  }
  return ends;
}

// The first tagged operation that the stream has not finished. Null while the stream waits for another.
const Launch* running_on(const format::Stream& stream) {
  const Launch* launch = incident::launch_after(stream, incident::finished_through(stream));
  const Launch* last = nullptr;
  for (; launch != nullptr; launch = incident::launch_after(stream, launch->ordinal)) {
    if (incident::is_open_wait(*launch)) return nullptr;
    last = launch;
    if ((launch->flags & format::kTagged) != 0) break;
  }
  return last;
}

// The collectives that an operation stands for: a group's, or a graph's.
template <class Test>
const Collective* collective_in(const Launch& launch, Test test) {
  return incident::newest_where<Collective>([&](const Collective& call) {
    const bool is_replayed = call.graph != 0 && call.stream == launch.stream && call.ordinal == launch.ordinal;
    return (is_replayed || (launch.collective != 0 && call.group == launch.collective)) && test(call);
  });
}

bool is_collective(const Launch& launch) {
  return (launch.flags & format::kNcclKernel) != 0 || collective_in(launch, [](const Collective&) { return true; });
}

struct Standstill {
  format::Nanos since = 0;
  const Launch* collective = nullptr;  // one that is running
  const Launch* other = nullptr;

  explicit Standstill(const std::vector<Position>& ends) {
    for (const Position& end : ends) since = std::max(since, safe::load(end.stream->record->moved));
    if (!has_lasted(std::min(kStuckAfter, options::get().salvage_timeout_ns))) return;
    for (const Position& end : ends) {
      const Launch* running = running_on(*end.stream->record);
      const Launch* first = incident::frontier_of(*end.stream->record);
      if (running == nullptr || first == nullptr) continue;
      if (is_collective(*running)) collective = running;
      // No tag shows progress inside a graph, or among untagged launches before a collective.
      if (!is_collective(*first) || first->kind == format::LaunchKind::kGraph) other = first;
    }
  }

  [[nodiscard]] bool has_lasted(uint64_t time) const { return safe::time_until(since + time) == 0; }

  // A kernel beside the collective may only be slow. It may also be held up by it, through a queue that streams share.
  [[nodiscard]] bool is_in_collective() const {
    return collective != nullptr && (other == nullptr || has_lasted(options::get().salvage_timeout_ns));
  }
};

[[noreturn]] void give_up(const Launch* running) {
  safe::Buffer<512> work;
  if (running != nullptr) publish::write_launch(work << ": ", *running);
  throw Failure{Scope::kAnyMemory,
                fmt::format("queued work did not finish within NCCLGUARD_SALVAGE_TIMEOUT, and may still write the "
                            "memory; insist to copy it anyway{}",
                            work.view())};
}

// A thread that gives the GPU work expects its results, and in a healthy job the other ranks may only be late.
bool may_overtake_collective() {
  const auto is_own = [tid = safe::thread_id()](const Launch& launch) { return launch.tid == tid; };
  return incident::sticky_error_seen() || incident::newest_where<Launch>(is_own) == nullptr;
}

comm::Range output_of(const Collective& call) {
  const auto* communicator = incident::find_by(&format::Communicator::serial, call.communicator);
  if (communicator == nullptr) return {};
  const comm::Request request{.operation = call.operation,
                              .output = reinterpret_cast<const void*>(call.output),
                              .count = call.count,
                              .datatype = call.datatype,
                              .peer = call.peer};
  return comm::buffers_of(request, communicator->rank, communicator->size).output;
}

std::vector<Position> await_end(bool insist) {
  const uint64_t timeout = options::get().salvage_timeout_ns;
  const uint64_t deadline = safe::deadline_in(timeout);
  std::vector<Position> ends = unfinished_ends();
  for (; !ends.empty(); std::erase_if(ends, is_over)) {
    const Standstill standstill(ends);
    if (standstill.is_in_collective() && (insist || may_overtake_collective())) break;
    const bool is_polled = options::get().tags != format::TagMode::kCollective;
    if (standstill.has_lasted(timeout) && (is_polled || safe::time_until(deadline) == 0)) {
      if (insist) break;
      give_up(standstill.other != nullptr ? standstill.other : standstill.collective);
    }
    safe::sleep_until(safe::deadline_in(kPause));
  }
  for (Position& end : ends) end.ordinal = incident::finished_through(*end.stream->record) + 1;
  return ends;
}

}  // namespace

bool is_stuck_in_collective() {
  return safe::racy([] { return Standstill(unfinished_ends()).is_in_collective(); });
}

// The journal's records may be overwritten meanwhile, but not those of work that is still queued.
QueuedWork::QueuedWork(bool insist) : stuck_(safe::racy([&] { return await_end(insist); })) {}

void QueuedWork::check_not_an_output(uint64_t address, uint64_t bytes) const {
  const auto overlaps = [&](const Collective& call) { return output_of(call).overlaps({address, bytes}); };
  safe::racy([&] {
    for (const Position& position : stuck_) {
      const Launch* running = running_on(*position.stream->record);
      const Collective* writer = running != nullptr ? collective_in(*running, overlaps) : nullptr;
      if (writer == nullptr) continue;
      safe::Buffer<512> call;
      publish::write_collective(call, *writer);
      throw Failure{Scope::kThisMemory,
                    fmt::format("the memory is the output of an unfinished collective; insist to copy it anyway: {}",
                                call.view())};
    }
  });
}

void QueuedWork::check_has_not_moved() const {
  if (std::ranges::any_of(stuck_, &Position::finished))
    throw Failure{Scope::kAnyMemory, "the GPU's stuck work ran on during the copy, and may have changed the memory"};
}

}  // namespace ncclguard::salvage
