#include "dossier/process.h"

#include <algorithm>
#include <csignal>
#include <ctime>

#include "dossier/masking.h"
#include "dossier/sections.h"

namespace ncclguard::dossier {
namespace {

constexpr int32_t kMostRanks = 1 << 20;
constexpr uint64_t kLatestWallTime = uint64_t{1} << 62;  // so that sums and differences cannot overflow

template <class Record, class Key>
const Record* find_by(const std::vector<Record>& records, Key Record::*key, Key value) {
  const auto found = std::lower_bound(records.begin(), records.end(), value,
                                      [key](const Record& record, Key wanted) { return record.*key < wanted; });
  return found != records.end() && (*found).*key == value ? &*found : nullptr;
}

template <class Record, class Key>
void sort_by(std::vector<Record>& records, Key Record::*key) {
  const auto before = [key](const Record& a, const Record& b) { return a.*key < b.*key; };
  if (!std::is_sorted(records.begin(), records.end(), before)) std::stable_sort(records.begin(), records.end(), before);
}

void bound(int32_t& rank, int32_t& size) {
  if (size < 1 || size > kMostRanks) size = -1;
  if (rank < 0 || rank >= (size < 0 ? kMostRanks : size)) rank = -1;
}

// Work also returns when its communicator fails or is aborted, and that is no recovery.
bool has_got_past(const Process& process, const format::Incident& stall) {
  const auto was_cut_off = [&](const format::Communicator& it) {
    return it.state == format::CommunicatorState::kFailed || it.ended >= stall.time;
  };
  if (std::ranges::any_of(process.communicators, was_cut_off)) return false;
  if (stall.stream != 0) return process.finished(stall.stream, stall.ordinal);
  if (stall.call != 0) {
    return std::ranges::none_of(
        process.threads, [&](const format::Thread& it) { return it.call == stall.call && it.entered < stall.time; });
  }
  const format::Collective* unlaunched = process.collective(stall.collective);
  return unlaunched != nullptr && unlaunched->state == format::CollectiveState::kLaunched;
}

}  // namespace

// The shim marks a stall as recovered only at its next look, which may be a second or more away.
void Process::mark_live() {
  live = true;
  if (incidents.empty()) return;
  format::Incident& newest = incidents.back();
  if (newest.kind == format::IncidentKind::kStall && has_got_past(*this, newest)) newest.flags |= format::kRecovered;
}

void Process::put_in_order() {
  sort_by(incidents, &format::Incident::seq);
  sort_by(contexts, &format::Context::id);
  sort_by(streams, &format::Stream::id);
  sort_by(communicators, &format::Communicator::serial);
  sort_by(collectives, &format::Collective::seq);
  sort_by(facts, &Fact::key);
  sort_by(steps, &format::Step::number);
  // Clang 14, which builds the fuzzers, cannot compile ranges::unique.
  steps.erase(std::unique(steps.begin(), steps.end(), [](auto& a, auto& b) { return a.number == b.number; }),
              steps.end());
  for (Fact& note : annotations) note = {masked(note.key), masked(note.value, note.key), note.time};
  for (format::Incident& incident : incidents) mask_field(incident.thread_name);
  if (self.signal < 0 || self.signal >= NSIG) self.signal = 0;
  bound(self.rank, self.world_size);
  for (format::Communicator& comm : communicators) bound(comm.rank, comm.size);
}

void Process::take_main_thread(const std::vector<format::ThreadStack>& stacks) {
  for (const format::ThreadStack& stack : stacks) {
    if ((stack.flags & format::kMainThread) != 0) main_thread = stack;
  }
}

void Process::take_newest_launch(const std::vector<format::Launch>& launches) {
  for (const format::Launch& launch : launches) {
    if (launch.site != 0) newest_launch = launch;
  }
}

std::pair<Process, format::Site> Process::excerpt(format::Site site) const {
  Process part;
  part.self = self;
  part.texts = texts;
  if (!read_stack) {
    part.read_history = read_history;
    return {std::move(part), site};
  }
  part.history_ = read_stack(site, part);
  const format::Site innermost = part.history_->frames.empty() ? 0 : 1;
  return {std::move(part), (site & ~format::kSiteFrameMask) | innermost};
}

const History& Process::history() const {
  if (history_) return *history_;
  history_ = read_history ? read_history() : History{};
  for (format::ThreadStack& stack : history_->thread_stacks) mask_field(stack.name);
  return *history_;
}

void Process::forget_history() const { history_.reset(); }

std::string_view Process::text(format::Text reference) const {
  if (reference == 0) return "";  // fmt 9 hands even an empty view's pointer to memcpy
  const auto found = texts.find(reference);
  return found != texts.end() ? found->second : text_in(history().text, reference);
}

const Fact* Process::fact(std::string_view key) const {
  const auto after = std::upper_bound(facts.begin(), facts.end(), key,
                                      [](std::string_view wanted, const Fact& fact) { return wanted < fact.key; });
  return after != facts.begin() && std::prev(after)->key == key ? &*std::prev(after) : nullptr;
}

const format::Context* Process::context(uint32_t id) const { return find_by(contexts, &format::Context::id, id); }
const format::Stream* Process::stream(uint32_t id) const { return find_by(streams, &format::Stream::id, id); }

const format::Communicator* Process::communicator(uint32_t serial) const {
  return find_by(communicators, &format::Communicator::serial, serial);
}

const format::Collective* Process::collective(uint64_t seq) const {
  if (seq == 0) return nullptr;
  const bool recent = !collectives.empty() && seq >= collectives.front().seq;
  return find_by(recent ? collectives : history().collectives, &format::Collective::seq, seq);
}

std::vector<format::Frame> Process::stack(format::Site site) const {
  std::vector<format::Frame> found;
  uint32_t next = site & format::kSiteFrameMask;
  while (next != 0 && next <= history().frames.size() && found.size() < kDeepestStack) {
    const format::Frame& frame = history().frames[next - 1];
    if (frame.kind == format::FrameKind::kAbsent) break;
    found.push_back(frame);
    next = frame.caller;
  }
  return found;
}

bool Process::finished(uint32_t stream_id, uint64_t ordinal) const {
  if (stream_id == 0 || ordinal == 0) return false;
  if (const format::Stream* known = stream(stream_id)) return ordinal <= std::max(known->finished, known->marked);
  // A stream's slot is reused only after it was seen to finish.
  return origin == Origin::kJournal && !streams.empty() && stream_id < streams.back().id;
}

bool Process::finished(const format::Collective& collective) const {
  return collective.state == format::CollectiveState::kLaunched &&
         (collective.checked != 0 || finished(collective.stream, collective.ordinal));
}

WallTime Process::wall(format::Nanos time) const {
  return static_cast<WallTime>(std::min(time + static_cast<uint64_t>(self.wall_offset_ns), kLatestWallTime - 1));
}

format::Nanos Process::last_seen() const {
  format::Nanos newest = std::max({self.started, self.alive, self.ended});
  for (const format::Incident& incident : incidents) newest = std::max(newest, incident.time);
  for (const format::Stream& each : streams) newest = std::max(newest, each.polled);
  return collectives.empty() ? newest : std::max(newest, collectives.back().time);
}

std::string rfc3339(WallTime time) {
  const time_t seconds = time / kSecond;
  tm parts{};
  gmtime_r(&seconds, &parts);
  char text[sizeof "2025-01-31T23:59:59Z"] = {};
  strftime(text, sizeof text, "%FT%TZ", &parts);
  return text;
}

std::string gpu_uuid(const format::Context& context) {
  if (std::all_of(std::begin(context.uuid), std::end(context.uuid), [](uint8_t byte) { return byte == 0; })) return {};
  // The rules ask for this often, and fmt is slow at it.
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string uuid = "GPU";
  for (size_t index = 0; index < sizeof context.uuid; ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) uuid += '-';
    uuid += kDigits[context.uuid[index] >> 4];
    uuid += kDigits[context.uuid[index] & 15];
  }
  return uuid;
}

}  // namespace ncclguard::dossier
