#include "cli/since.h"

#include <fmt/format.h>

#include <ctime>

#include "cli/verb.h"
#include "ncclguard/settings.h"

namespace ncclguard::cli {
namespace {

using dossier::kSecond;

settings::Value parse_age(std::string_view text) {
  constexpr std::pair<const char*, uint64_t> kUnits[] = {{"s|sec|second|seconds", 1},
                                                         {"m|min|minute|minutes", 60},
                                                         {"h|hour|hours", 3600},
                                                         {"d|day|days", 86'400},
                                                         {"w|week|weeks", 7 * 86'400}};
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  for (const auto& [names, length] : kUnits) {
    if (settings::parse_keyword(settings::trim(text.substr(digits)), names))
      return settings::parse_scaled(text.substr(0, digits), length * kSecond);
  }
  return std::nullopt;
}

}  // namespace

dossier::WallTime parse_since(const std::string& text, dossier::WallTime now) {
  const std::string trimmed(settings::trim(text));
  if (const settings::Value age = parse_age(trimmed)) return now - static_cast<int64_t>(*age);
  for (const char* form : {"%F", "%FT%R", "%F %R", "%FT%T", "%F %T", "%FT%R%z", "%F %R%z", "%FT%T%z", "%F %T%z"}) {
    tm parts{};
    const char* end = strptime(trimmed.c_str(), form, &parts);
    const auto [day, offset] = std::pair(parts.tm_mday, parts.tm_gmtoff);
    const time_t time = timegm(&parts) - offset;
    if (end != nullptr && *end == '\0' && parts.tm_mday == day && time >= 0 && time < INT64_MAX / kSecond)
      return time * kSecond;
  }
  throw Refusal(fmt::format(
      "--since takes an age such as 90m, 12h or 7d, or a time such as 2026-01-31 or 2026-01-31T09:30Z, not '{}'",
      text));
}

}  // namespace ncclguard::cli
