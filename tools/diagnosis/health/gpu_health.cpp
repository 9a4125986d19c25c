#include "diagnosis/health/gpu_health.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "diagnosis/fault/errors.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

struct KnownXids {
  int first;
  int last;
  XidClass sort;
  std::string_view meaning;
};

constexpr KnownXids kKnownXids[] = {
    {13, 13, XidClass::kSoftware, "software"},
    {31, 31, XidClass::kSoftware, "software"},
    {43, 43, XidClass::kSoftware, "software"},
    {45, 45, XidClass::kOther, "clean-up after a kill or an earlier error"},
    {48, 48, XidClass::kDevice, "double-bit ECC error"},
    {62, 62, XidClass::kDevice, "a microcontroller halted"},
    {63, 63, XidClass::kOther, "a bad memory row was marked"},
    {64, 64, XidClass::kContained, "a bad memory row could not be replaced"},
    {74, 74, XidClass::kLink, "NVLink error"},
    {79, 79, XidClass::kDevice, "the GPU fell off the bus"},
    {92, 92, XidClass::kOther, "many corrected ECC errors"},
    {94, 94, XidClass::kContained, "contained ECC error"},
    {95, 95, XidClass::kDevice, "uncontained ECC error"},
    {119, 120, XidClass::kDevice, "the GPU's firmware failed"},
    {140, 140, XidClass::kDevice, "unrecovered ECC error"},
    {144, 150, XidClass::kLink, "NVLink error"},
};

constexpr int kXidException = 13;
constexpr int kXidPageFault = 31;
constexpr int kXidStopped = 43;

// NVML's reasons for lowered clocks, less those of normal running such as idleness and the power cap.
constexpr uint64_t kTooHot = 0x20 | 0x40;
constexpr uint64_t kHardwareSlowdown = 0x08 | 0x80;

class Describer {
 public:
  Describer(const dossier::Process& process, const format::Context& gpu)
      : process_(process), gpu_(gpu), uuid_(dossier::gpu_uuid(gpu)) {}

  GpuHealth describe(format::Nanos moment, std::optional<int> own_xid) {
    if (lost_time(process_, gpu_)) say("NVML can no longer reach the GPU", true);
    describe_xids(moment, own_xid);
    describe_memory();
    describe_links();
    describe_clocks();
    if (!health_.observed) health_.text = "not observed";
    return health_;
  }

 private:
  std::optional<uint64_t> number(std::string_view ending) const {
    return fact_number(process_, gpu_key(uuid_, ending));
  }

  void add(std::string_view words) { health_.text.append(health_.text.empty() ? "" : "; ").append(words); }

  void say(std::string_view words, bool suspect = false) {
    add(words);
    health_.observed = true;
    health_.suspect |= suspect;
  }

  void describe_xids(format::Nanos moment, std::optional<int> own_xid) {
    std::vector<Xid> seen = xids(process_, gpu_);
    const size_t left_out =
        std::erase_if(seen, [&](const Xid& xid) { return xid.sort == XidClass::kSoftware && xid.number != own_xid; });
    for (const Xid& xid : seen) {
      std::string words = fmt::format("Xid {} ({})", xid.number, xid.meaning);
      if (!close_in_time(xid.time, moment)) {
        const format::Nanos gap = std::max(xid.time, moment) - std::min(xid.time, moment);
        words +=
            fmt::format(" {} {}", duration_phrase(static_cast<int64_t>(gap)), xid.time < moment ? "earlier" : "later");
      }
      say(words, xid.sort != XidClass::kSoftware && xid.sort != XidClass::kOther);
    }
    if (!seen.empty()) return;
    const dossier::Fact* watch = process_.fact(gpu_key(uuid_, fact::kXidsWatched));
    if (watch != nullptr && !watch->value.empty() && watch->time <= moment) {
      say(left_out == 0 ? "no Xid" : "no hardware Xid");
    } else {
      add("Xids not observed");
    }
  }

  void describe_memory() {
    const std::optional<uint64_t> uncorrected = number(fact::kEccUncorrected);
    const uint64_t corrected = number(fact::kEccCorrected).value_or(0);
    const uint64_t before = number(fact::kEccBefore).value_or(0);
    if (!uncorrected) add("ECC not observed");
    if (uncorrected && *uncorrected != 0) say(counted(*uncorrected, "new uncorrected ECC error"), true);
    if (corrected != 0) say(counted(corrected, "corrected ECC error"));
    if (uncorrected == 0U && corrected == 0) say("ECC counters unchanged");
    if (before != 0) say(counted(before, "uncorrected ECC error") + " since the driver was loaded", true);
    if (number(fact::kRemapFailed) > 0U) say("a bad memory row could not be replaced", true);
  }

  // Links correct a few errors in normal running, so their counts are shown and not judged.
  void describe_links() {
    if (const uint64_t errors = number(fact::kNvlinkErrors).value_or(0)) say(counted(errors, "corrected NVLink error"));
    if (const uint64_t replays = number(fact::kPcieReplays).value_or(0)) say(counted(replays, "PCIe replay"));
    const std::vector<std::string_view> width = split(fact_text(process_, gpu_key(uuid_, fact::kPcieWidth)), '/');
    if (width.size() == 2 && width[0] != width[1])
      say(fmt::format("PCIe runs at x{} of x{}", width[0], width[1]), true);
  }

  void describe_clocks() {
    if (const auto degrees = number(fact::kTemperature)) say(fmt::format("{} C", *degrees));
    const uint64_t reasons = number(fact::kThrottling).value_or(0);
    if ((reasons & kTooHot) != 0) {
      say("slowed down by heat", true);
    } else if ((reasons & kHardwareSlowdown) != 0) {
      say("slowed down by its power supply or heat", true);
    }
  }

  const dossier::Process& process_;
  const format::Context& gpu_;
  std::string uuid_;
  GpuHealth health_;
};

}  // namespace

std::vector<Xid> xids(const dossier::Process& process, const format::Context& gpu) {
  std::vector<Xid> found;
  for (const NamedFact& each : facts_under(process, fmt::format("{}{}.", fact::kXid, dossier::gpu_uuid(gpu)))) {
    const std::optional<uint64_t> number = leading_number(each.name);
    if (!number || *number > std::numeric_limits<int>::max()) continue;
    Xid xid{.number = static_cast<int>(*number), .time = each.time, .meaning = "see NVIDIA's Xid catalog"};
    for (const KnownXids& known : kKnownXids) {
      if (xid.number < known.first || xid.number > known.last) continue;
      xid.sort = known.sort;
      xid.meaning = known.meaning;
    }
    found.push_back(xid);
  }
  std::stable_sort(found.begin(), found.end(), [](const Xid& a, const Xid& b) { return a.time < b.time; });
  return found;
}

std::optional<int> xid_of_fault(const std::vector<Xid>& seen, int code, format::Nanos time) {
  std::vector<int> suited{kXidException, kXidStopped};
  if (code == fault::kIllegalAddress) suited = {kXidPageFault, kXidException};
  if (code == fault::kAssertFailed) suited = {kXidStopped};
  if (code == fault::kLaunchFailed) suited = {kXidStopped, kXidException};
  for (const int number : suited) {
    const auto fits = [&](const Xid& xid) { return xid.number == number && close_in_time(xid.time, time); };
    if (std::any_of(seen.begin(), seen.end(), fits)) return number;
  }
  return std::nullopt;
}

std::optional<format::Nanos> lost_time(const dossier::Process& process, const format::Context& gpu) {
  const dossier::Fact* lost = process.fact(gpu_key(dossier::gpu_uuid(gpu), fact::kLost));
  return lost != nullptr && !lost->value.empty() ? std::optional(lost->time) : std::nullopt;
}

GpuHealth gpu_health(const dossier::Process& process, const format::Context& gpu, format::Nanos moment,
                     std::optional<int> own_xid) {
  return Describer(process, gpu).describe(moment, own_xid);
}

bool close_in_time(format::Nanos one, format::Nanos other) {
  constexpr format::Nanos kClose = 30 * dossier::kSecond;
  return std::max(one, other) - std::min(one, other) <= kClose;
}

}  // namespace ncclguard::diagnosis
