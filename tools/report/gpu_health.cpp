// What NVML told one process about its GPU.
#include <fmt/format.h>

#include "analysis/gpu_errors.h"
#include "report/checklist.h"

namespace ncclguard::report {

Item check_gpu(const Place& place, Nanos moment, std::optional<int> own_xid) {
  if (gpu_of(place) == nullptr) return {};
  const Process& process = *place.process;
  const auto key = [uuid = gpu_uuid(place)](std::string_view ending) { return gpu_key(uuid, ending); };
  const auto number = [&](std::string_view ending) { return fact_number(process, key(ending)).value_or(0); };
  Rating rating = Rating::kNotObserved;
  std::vector<std::string> parts;
  const auto say = [&](bool holds, std::string words, bool suspect = false) {
    if (!holds) return;
    parts.push_back(std::move(words));
    if (rating != Rating::kSuspect) rating = suspect ? Rating::kSuspect : Rating::kOk;
  };

  std::vector<Xid> seen = xids(process, *gpu_of(place));
  say(std::erase_if(seen, [](const Xid& it) { return it.number == 0; }) != 0, "NVML can no longer reach the GPU", true);
  const size_t left_out =
      std::erase_if(seen, [&](auto& it) { return it.sort == XidClass::kProgram && it.number != own_xid; });
  for (const Xid& xid : seen) {
    const std::string when = xid.time < moment ? duration_phrase(moment - xid.time) + " earlier"
                                               : duration_phrase(xid.time - moment) + " later";
    say(true, fmt::format("Xid {} ({}){}", xid.number, xid.name, close_in_time(xid.time, moment) ? "" : " " + when),
        xid.is_about_hardware());
  }
  const dossier::Fact* watch = process.fact(key(fact::kXidsWatched));
  const bool watched = watch != nullptr && !watch->value.empty() && watch->time <= moment;
  say(seen.empty() && watched, left_out == 0 ? "no Xid" : "no hardware Xid");
  if (seen.empty() && !watched) parts.emplace_back("Xids not observed");

  const std::optional<uint64_t> uncorrected = fact_number(process, key(fact::kEccUncorrected));
  const auto count = [&](std::string_view ending, std::string_view noun, const char* after = "", bool suspect = false) {
    say(number(ending) != 0, counted(number(ending), noun) + after, suspect);
  };
  if (!uncorrected) parts.emplace_back("ECC not observed");
  count(fact::kEccUncorrected, "new uncorrected ECC error", "", true);
  count(fact::kEccCorrected, "corrected ECC error");
  say(uncorrected == 0U && number(fact::kEccCorrected) == 0, "ECC counters unchanged");
  count(fact::kEccBefore, "uncorrected ECC error", " since the driver was loaded", true);
  say(number(fact::kRemapFailed) != 0, "a bad memory row could not be replaced", true);
  // Links correct a few errors in normal running, so their counts are shown and not judged.
  count(fact::kNvlinkErrors, "corrected NVLink error");
  count(fact::kPcieReplays, "PCIe replay");
  const std::vector<std::string_view> width = split(fact_text(process, key(fact::kPcieWidth)), '/');
  if (width.size() == 2) say(width[0] != width[1], fmt::format("PCIe runs at x{} of x{}", width[0], width[1]), true);
  say(fact_number(process, key(fact::kTemperature)).has_value(), fmt::format("{} C", number(fact::kTemperature)));
  const std::string slowed = throttling_phrase(number(fact::kThrottling));
  say(!slowed.empty(), slowed, true);
  return rating == Rating::kNotObserved ? Item() : Item{rating, joined(parts)};
}

}  // namespace ncclguard::report
