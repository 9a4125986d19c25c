#include "salvage/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "health/gpu_uuid.h"
#include "incident/lookup.h"
#include "journal/journal.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/xids.h"
#include "publish/wording.h"
#include "runtime/arming.h"
#include "safe/files.h"
#include "safe/racy.h"
#include "salvage/optimizer_step.h"
#include "salvage/queued_work.h"

namespace ncclguard::salvage {
namespace {

using format::Launch;
using journal::used_slots;
namespace fact = format::fact;

struct Answer {
  const char* name;
  const char* words;
};
constexpr Answer kNoWrite{"no", "no wild write was seen"};
constexpr Answer kPossibleWrite{"possible", "a wild write may have damaged any tensor"};
constexpr Answer kWrite{"yes", "a wild write was seen, and others may have damaged any tensor"};

// By OptimizerStep.
constexpr Answer kOptimizerSteps[] = {
    {"not_observed", "no optimizer step was observed"},
    {"finished", "the optimizer's last step had finished"},
    {"not_started", "an optimizer step was queued but had not started, so counters on the host are ahead"},
    {"partial", "an optimizer step may be half applied"},
};

struct UnfinishedStream {
  uint32_t id;
  int device;
  uint64_t submitted;
  uint64_t finished;
  std::string last_finished;
  std::string first_unfinished;
};

struct State {
  int error = 0;
  Answer wild_write = kNoWrite;
  std::string hardware;
  Answer optimizer_step = kOptimizerSteps[0];
  bool stuck = false;
  std::vector<UnfinishedStream> unfinished;
};

// A link that failed matters only if the job did too.
bool spoils_memory(vendor::XidClass sort, bool has_faulted) {
  using enum vendor::XidClass;
  return sort == kDevice || sort == kMemory || sort == kContained || (has_faulted && sort == kLink);
}

std::string hardware_error_of(const format::Context& context) {
  const vendor::StickyError error = vendor::sticky_error(safe::load(context.error));
  if (error.source == vendor::ErrorSource::kHardware) return error.phrase;
  const std::string uuid = health::uuid_text(context.uuid);
  const std::string xids = fmt::format("{}{}.", fact::kXid, uuid);
  const std::string ecc = fmt::format("{}{}{}", fact::kGpu, uuid, fact::kEccUncorrected);
  std::string found;
  incident::visit_newest_first<format::Fact>([&](const format::Fact& one) {
    const std::string_view key = journal::text(one.key);
    if (key == ecc && safe::leading_number(journal::text(one.value)) > 0) found = "an uncorrected ECC error";
    if (!key.starts_with(xids)) return found.empty();
    const auto number = static_cast<int>(safe::leading_number(key.substr(xids.size())).value_or(0));
    const vendor::XidRange xid = vendor::known_xid(number);
    if (spoils_memory(xid.sort, error.name != nullptr)) found = fmt::format("Xid {} ({})", number, xid.name);
    return found.empty();
  });
  return found;
}

// The GPU records only the first bad access, and only an access to unmapped memory faults at all.
Answer wild_write_in(const format::Context& context) {
  const int error = safe::load(context.error);
  const auto* fault =
      incident::newest_where<format::GpuFault>([&](const auto& it) { return it.context == context.id; });
  const format::Access access = fault != nullptr ? fault->access : format::Access::kNotObserved;
  if (access == format::Access::kWrite || access == format::Access::kAtomic) return kWrite;
  return error == 0 || error == vendor::kAssertFailed || access == format::Access::kRead ? kNoWrite : kPossibleWrite;
}

bool has_overrun() {
  return std::ranges::any_of(used_slots<format::Incident>(), [](const format::Incident& it) {
    return it.kind == format::IncidentKind::kBreach &&
           (it.breach.kind == format::BreachKind::kRedZone || it.breach.kind == format::BreachKind::kStagingBand);
  });
}

std::string words_for(const Launch* launch) {
  safe::Buffer<512> words;
  if (launch != nullptr) publish::write_launch(words, *launch);
  return std::string(words.view());
}

UnfinishedStream describe(const format::Stream& stream) {
  const uint64_t finished = incident::finished_through(stream);
  const auto* context = incident::find_by(&format::Context::id, stream.context);
  const auto* last = incident::newest_where<Launch>([&](const Launch& launch) {
    return launch.stream == stream.id && launch.ordinal <= finished && launch.kind != format::LaunchKind::kWait;
  });
  return {stream.id,       context != nullptr ? context->device : -1, safe::load(stream.submitted), finished,
          words_for(last), words_for(incident::frontier_of(stream))};
}

State read_state() {
  State state;
  if (!runtime::armed()) return state;
  state.hardware = hardware_error();
  state.stuck = is_stuck_in_collective();
  safe::racy([&] {
    for (const format::Context& context : used_slots<format::Context>()) {
      if (state.error == 0) state.error = safe::load(context.error);
      const Answer write = has_overrun() ? kWrite : wild_write_in(context);
      if (write.name != kNoWrite.name && state.wild_write.name != kWrite.name) state.wild_write = write;
    }
    state.optimizer_step = kOptimizerSteps[static_cast<size_t>(optimizer_step())];
    for (const format::Stream& stream : used_slots<format::Stream>()) {
      if (incident::has_unfinished_work(stream) && incident::frontier_of(stream) != nullptr)
        state.unfinished.push_back(describe(stream));
    }
  });
  return state;
}

std::string json_or_null(std::string_view text) {
  constexpr size_t kLongest = 1000;
  safe::Buffer<kLongest + 16> json;
  return text.empty() ? "null" : std::string((json << safe::Quoted{text, kLongest}).view());
}

}  // namespace

std::string hardware_error() {
  return safe::racy([] {
    for (const format::Context& context : used_slots<format::Context>()) {
      const std::string error = hardware_error_of(context);
      if (!error.empty()) return fmt::format("GPU {} had {}", context.device, error);
    }
    return std::string();
  });
}

std::string state_as_json() {
  const State state = read_state();
  std::string streams;
  for (const UnfinishedStream& stream : state.unfinished) {
    streams += fmt::format(
        R"({}{{"id":{},"device":{},"submitted":{},"finished":{},"last_finished":{},"first_unfinished":{}}})",
        streams.empty() ? "" : ",", stream.id, stream.device, stream.submitted, stream.finished,
        json_or_null(stream.last_finished), json_or_null(stream.first_unfinished));
  }
  return fmt::format(
      R"({{"error":{},"wild_write":"{}","hardware":{},"optimizer_step":"{}","stuck":{},"unfinished":[{}]}})",
      state.error == 0 ? "null" : std::to_string(state.error), state.wild_write.name, json_or_null(state.hardware),
      state.optimizer_step.name, state.stuck, streams);
}

std::string state_in_words() {
  const State state = read_state();
  safe::Buffer<128> when;
  if (state.error != 0) publish::write_cuda_error(when << " after ", state.error);
  std::string words = fmt::format(
      "salvaging GPU memory{}{}: {}; {}", when.view(), state.stuck ? " behind a stuck collective" : "",
      state.hardware.empty() ? state.wild_write.words : state.hardware + ", which may have damaged any tensor",
      state.optimizer_step.words);
  for (const UnfinishedStream& stream : state.unfinished)
    words += fmt::format("; stream {} had finished {} of {} launches", stream.id, stream.finished, stream.submitted);
  return words;
}

}  // namespace ncclguard::salvage
