#include "publish/state_record.h"

#include <atomic>

#include "incident/lookup.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "ncclguard/fnv1a.h"
#include "ncclguard/format/state_sum.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::publish {
namespace {

using format::Collective;
using format::Communicator;
using format::Incident;
using format::IncidentKind;
using format::Launch;
using format::Stream;

constexpr size_t kHeadBytes = 220;  // the prefix, the keys before the rows, and the end of the line
constexpr size_t kLongMessage = 480;
constexpr size_t kShortMessage = 240;
constexpr size_t kMostWaits = 3;
constexpr size_t kMostErrors = 3;
constexpr size_t kRecentCollectives = 32;

std::atomic<uint32_t> g_records{0};
std::atomic<uint32_t> g_revisions{0};

bool is_recovered(const Incident& incident) { return (safe::load(incident.flags) & format::kRecovered) != 0; }
bool is_rescued(const Incident& incident) { return (safe::load(incident.flags) & format::kRescued) != 0; }
bool has_ended(const Communicator& communicator) { return safe::load(communicator.ended) != 0; }

int priority_of(const format::Fact& fact) { return format::fact::state_record_priority(journal::text(fact.key)); }

bool is_newest(const format::Fact& fact) {
  return incident::newest_where<format::Fact>([&](const format::Fact& other) { return other.key == fact.key; }) ==
         &fact;
}

// Offers the journal's records in the order of their worth to a verdict.
class Selection {
 public:
  explicit Selection(StateRows& rows) : rows_(rows) {}

  // False if something was left out that a verdict may turn on.
  bool fill() {
    rows_.add(journal::process());
    rows_.add(journal::coverage());
    first_incident_of_each_kind();
    host_errors();
    facts(0);
    contexts();
    unfinished_collectives();
    threads();
    frontiers();
    incident::visit_newest_first<format::GpuFault>([&](const format::GpuFault& fault) { return offer(&fault); });
    if (has_nccl_error_) facts(1);
    communicators(false);
    background();
    communicators(true);
    recent_collectives();
    return whole_;
  }

  void add_for_status() {
    background();
    // A record on a network folder is all that another node knows of this process.
    const format::Pace& pace = journal::slots<format::Pace>()[0];
    for (const uint32_t link : pace.links) offer(incident::find_by(&Communicator::serial, link));
    offer(incident::newest_where<Launch>([](const Launch& launch) { return launch.site != 0; }));
    steps(pace);
    for (const format::HostGap& gap : journal::used_slots<format::HostGap>()) {
      if (safe::load(gap.length) != 0) offer(&gap);
    }
    incident::visit_newest_first<format::Fact>([&](const format::Fact& fact) {
      return !journal::text(fact.key).starts_with(format::fact::kOwnSetting) || offer(&fact);
    });
  }

  bool streams_cut() const { return streams_cut_; }

 private:
  template <class Record>
  bool need(const Record* record) {
    const bool fits = record == nullptr || rows_.add(*record);
    whole_ = whole_ && fits;
    return fits;
  }

  template <class Record>
  bool offer(const Record* record) {
    return record == nullptr || rows_.add(*record);
  }

  // A collective means nothing without its communicator, and counts as finished by its stream's progress.
  bool add_collective(const Collective* collective) {
    return collective == nullptr ||
           (offer(incident::find_by(&Communicator::serial, collective->communicator)) &&
            offer(incident::find_by(&Stream::id, collective->stream)) && rows_.add(*collective));
  }

  void first_incident_of_each_kind() {
    uint32_t kinds = 0;
    for (const Incident* one = incident::incident_after(0); one != nullptr; one = incident::incident_after(one->seq)) {
      const uint32_t kind = 1U << static_cast<uint32_t>(one->kind);
      if ((kinds & kind) != 0 || is_rescued(*one) || (is_recovered(*one) && one->kind != IncidentKind::kBreach))
        continue;
      const bool follows_from_another = incident::is_death(one->kind) && kinds != 0;
      kinds |= kind;
      has_nccl_error_ = has_nccl_error_ || one->kind == IncidentKind::kNcclError;
      whole_ = rows_.add(*one, follows_from_another ? kShortMessage : kLongMessage) && whole_;
      need(incident::find_by(&format::Context::id, one->context));
      need(incident::find_by(&Communicator::serial, one->communicator));
      add_collective(journal::find<Collective>(one->collective));
    }
  }

  // Only those after which the process did not go on.
  void host_errors() {
    const auto is_last = [](const auto& error) {
      return !format::went_on(safe::load(error.work), format::work_count(journal::coverage()));
    };
    const auto* exception = incident::newest_where<format::Exception>([](const auto&) { return true; });
    if (exception != nullptr && (safe::load(exception->flags) & format::kOutlived) != 0) exception = nullptr;
    if (exception != nullptr) rows_.add(*exception, kShortMessage);
    const auto* memory = incident::newest_where<format::OutOfMemory>(is_last);
    if (memory != nullptr && offer(memory)) facts(1, format::fact::kProcesses);
    size_t count = 0;
    incident::visit_newest_first<format::CudaError>(
        [&](const format::CudaError& error) { return !is_last(error) || (offer(&error) && ++count < kMostErrors); });
    for (count = 0; exception != nullptr && count < kMostErrors; ++count) {
      exception = journal::find<format::Exception>(exception->cause);
      offer(exception);
    }
  }

  void facts(int priority, std::string_view ending = "") {
    incident::visit_newest_first<format::Fact>([&](const format::Fact& fact) {
      if (priority_of(fact) == priority && journal::text(fact.key).ends_with(ending) && is_newest(fact))
        rows_.add(fact, kLongMessage);
      return true;
    });
  }

  void contexts() {
    for (const format::Context& context : journal::used_slots<format::Context>()) {
      if (safe::load(context.id) != 0 && (context.flags & format::kContextDestroyed) == 0) offer(&context);
    }
  }

  // The host runs ahead, so each stream's oldest unfinished collective may lie far back. Its whole group waits.
  void unfinished_collectives() {
    for (const Stream& stream : journal::used_slots<Stream>()) {
      if (!incident::has_unfinished_work(stream)) continue;
      const Collective* oldest = nullptr;
      incident::visit_newest_first<Collective>([&](const Collective& one) {
        if (one.stream != stream.id || one.state != format::CollectiveState::kLaunched) return true;
        if (one.ordinal <= incident::finished_through(stream)) return false;
        oldest = &one;
        return true;
      });
      if (oldest != nullptr) group_from(*oldest);
    }
  }

  void group_from(const Collective& first) {
    constexpr uint64_t kMostMembers = 4;
    for (uint64_t seq = first.seq;; ++seq) {
      const Collective* member = journal::find<Collective>(seq);
      if (member == nullptr || member->group != first.group) return;
      if (seq - first.seq == kMostMembers || !add_collective(member)) break;
    }
    whole_ = false;
  }

  void threads() {
    for (const format::Thread& thread : journal::used_slots<format::Thread>()) {
      if (safe::load(thread.tid) == 0 || safe::load(thread.call) == 0 || !need(&thread)) continue;
      need(incident::find_by(&Communicator::serial, thread.communicator));
      add_collective(journal::find<Collective>(thread.collective));
    }
  }

  void frontiers() {
    for (const Stream& stream : journal::used_slots<Stream>()) {
      if (!incident::has_unfinished_work(stream)) continue;
      const Launch* frontier = incident::frontier_of(stream);
      const bool only_waits = frontier == nullptr && safe::load(stream.tagged) <= incident::finished_through(stream);
      if (only_waits) continue;
      streams_cut_ = !need(&stream) || !need(frontier);
      if (streams_cut_) return;
      const Launch* wait = incident::launch_after(stream, incident::finished_through(stream));
      for (size_t count = 0; count < kMostWaits && wait != nullptr && wait != frontier && need(wait); ++count) {
        if (wait->kind == format::LaunchKind::kWait) {
          need(incident::find_by(&Stream::id, static_cast<uint32_t>(wait->wait.stream)));
        }
        wait = incident::launch_after(stream, wait->ordinal);
      }
    }
  }

  void communicators(bool ended) {
    for (const Communicator& communicator : journal::used_slots<Communicator>()) {
      if (safe::load(communicator.serial) == 0 || has_ended(communicator) != ended) continue;
      if (!(ended ? offer(&communicator) : need(&communicator))) return;
    }
    for (const Communicator& communicator : journal::used_slots<Communicator>()) {
      if (safe::load(communicator.serial) == 0 || has_ended(communicator) != ended) continue;
      const auto its = [&](const Collective& one) { return one.communicator == communicator.serial; };
      if (!add_collective(incident::newest_where<Collective>(its))) return;
      add_collective(incident::newest_where<Collective>(
          [&](const Collective& one) { return its(one) && incident::has_finished(one); }));
    }
  }

  // Ranks write their files at different times. Of the steps at two neighbouring strides, the wider reach back far
  // enough to overlap with every other rank's.
  void steps(const format::Pace& pace) {
    constexpr uint64_t kReach = 120 * safe::kSecond / safe::kMicrosecond;
    size_t level = 1;
    const auto steps_within = [&] { return format::kStepStrides[level] * format::kStepsPerStride; };
    while (level + 1 < format::kStepStrides.size() && steps_within() < pace.steps &&
           steps_within() * pace.length < kReach)
      ++level;
    for (const format::Step& step :
         journal::slots<format::Step>().subspan((level - 1) * format::kStepsPerStride, 2 * format::kStepsPerStride)) {
      if (safe::load(step.number) != 0) offer(&step);
    }
  }

  void background() {
    if (const format::Pace& pace = journal::slots<format::Pace>()[0]; safe::load(pace.steps) != 0) offer(&pace);
    offer(incident::newest_where<format::ThreadStack>(
        [](const auto& stack) { return (stack.flags & format::kMainThread) != 0; }));
    offer(incident::newest_where<format::Memory>(
        [](const auto& one) { return one.event == format::MemoryEvent::kFailedAllocation; }));
    constexpr size_t kMostOfEach = 3;
    size_t count = 0;
    for (const format::Annotation& note : journal::used_slots<format::Annotation>()) {
      if (safe::load(note.time) != 0 && ++count <= kMostOfEach) offer(&note);
    }
    const uint64_t newest = incident::newest_incident_seq();
    for (const Incident* one = incident::incident_after(newest - std::min<uint64_t>(newest, kMostOfEach));
         one != nullptr; one = incident::incident_after(one->seq)) {
      offer(one);
    }
  }

  void recent_collectives() {
    size_t count = 0;
    incident::visit_newest_first<Collective>(
        [&](const Collective& one) { return ++count <= kRecentCollectives && add_collective(&one); });
    facts(1);
  }

  StateRows& rows_;
  bool whole_ = true;
  bool streams_cut_ = false;
  bool has_nccl_error_ = false;
};

template <class... Values>
uint64_t mix(uint64_t digest, Values... values) {
  ((digest = fnv1a({reinterpret_cast<const char*>(&values), sizeof values}, digest)), ...);
  return digest;
}

const char* json_bool(bool value) { return value ? "true" : "false"; }

}  // namespace

void StateRecord::take(For use) {
  const format::Process& self = journal::process();
  const format::Nanos time = safe::now();
  rows_.reset(time, format::state::kLongestLine - kHeadBytes);
  Selection selection(rows_);
  // The job goes on writing, and cannot be made to wait.
  const bool whole = safe::racy([&] { return selection.fill(); });
  if (use == For::kFile) {
    rows_.allow(format::state::kLongestFile - kHeadBytes);
    safe::racy([&] { selection.add_for_status(); });
  }
  line_.clear() << format::state::kLinePrefix << format::state::kOpening << format::kVersion
                << ",\"seq\":" << g_records.fetch_add(1) + 1 << ",\"rank\":" << safe::load(self.rank)
                << ",\"time\":" << time << ",\"wall_offset_ns\":" << self.wall_offset_ns
                << ",\"started\":" << self.started << ",\"clean\":" << json_bool(exited_cleanly())
                << ",\"cut\":" << json_bool(!whole) << ",\"streams_cut\":" << json_bool(selection.streams_cut());
  rows_.write(line_);
  const uint32_t sum = format::state::sum(json());
  line_ << format::state::kSumKey << safe::hex(sum, format::state::kSumDigits) << format::state::kClosing << '\n';
}

uint64_t evidence_digest() {
  uint64_t digest = 0;
  for (const Incident& incident : journal::used_slots<Incident>()) {
    const uint64_t seq = safe::load(incident.seq);
    if (seq != 0 && !is_rescued(incident)) digest = mix(digest, seq, is_recovered(incident));
  }
  if (!incident::has_unrecovered_incident()) return digest;
  digest = mix(digest, g_revisions.load());
  for (const format::Context& context : journal::used_slots<format::Context>()) {
    if (safe::load(context.error) != 0) digest = mix(digest, safe::load(context.blind), safe::load(context.flags));
  }
  incident::visit_newest_first<format::Fact>([&](const format::Fact& fact) {
    const format::Fact copy = safe::racy([&] { return fact; });  // its value may be replaced meanwhile, but not its key
    if (priority_of(copy) == 0) digest = mix(digest, copy.key);
    return true;
  });
  return digest;
}

void revise_state_record() { ++g_revisions; }

bool exited_cleanly() {
  const format::Process& self = journal::process();
  return safe::load(self.ending) == format::Ending::kExited && safe::load(self.status) == 0 &&
         !incident::has_unrecovered_incident();
}

}  // namespace ncclguard::publish
