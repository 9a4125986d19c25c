// The table of settings and the parsing of their values, so that the shim and `ncclguard run` accept the same.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ncclguard::settings {

enum class Type { kSwitch, kKeyword, kText, kSize, kSeconds, kSecondsOrForever, kPolicy, kSignal };

struct Setting {
  const char* variable;
  const char* flag;
  Type type;
  const char* fallback;
  const char* values;
  const char* help;
};

enum Index {
#define NCCLGUARD_OPTION(name, ...) k##name,
#include "ncclguard/options.def"
#undef NCCLGUARD_OPTION
  kCount
};

inline constexpr std::array<Setting, kCount> kTable{{
#define NCCLGUARD_OPTION(name, flag, type, fallback, values, help) \
  {"NCCLGUARD_" #name, flag, Type::type, fallback, values, help},
#include "ncclguard/options.def"
#undef NCCLGUARD_OPTION
}};

inline constexpr uint64_t kForever = UINT64_MAX;
inline constexpr uint64_t kPolicyGrace = 256;  // a policy below these two is the N of exit:N
inline constexpr uint64_t kPolicyAbort = 257;
inline constexpr size_t kLongestText = 1024;

using Value = std::optional<uint64_t>;

constexpr std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// `keyword` is in lower case.
constexpr bool is_keyword(std::string_view text, std::string_view keyword) {
  return std::equal(text.begin(), text.end(), keyword.begin(), keyword.end(),
                    [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b; });
}

constexpr bool take_prefix(std::string_view& text, std::string_view keyword) {
  if (!is_keyword(text.substr(0, keyword.size()), keyword)) return false;
  text.remove_prefix(keyword.size());
  return true;
}

// The place of `text` in a list such as "a|b|c".
constexpr Value parse_keyword(std::string_view text, std::string_view list) {
  for (uint64_t place = 0;; ++place) {
    const size_t bar = list.find('|');
    if (is_keyword(text, list.substr(0, bar))) return place;
    if (bar == std::string_view::npos) return std::nullopt;
    list.remove_prefix(bar + 1);
  }
}

inline Value parse_whole(std::string_view text, uint64_t most) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() && value <= most ? Value(value) : std::nullopt;
}

// A decimal such as "1.5", times `unit`. The job's locale has no say in it.
inline Value parse_scaled(std::string_view text, uint64_t unit) {
  const size_t point = text.find('.');
  Value value = parse_whole(text.substr(0, point), INT64_MAX / unit - 1);
  if (!value) return value;
  *value *= unit;
  if (point == std::string_view::npos) return value;
  uint64_t fraction = 0;
  for (size_t at = text.size() - 1; at > point; --at) {
    if (text[at] < '0' || text[at] > '9') return std::nullopt;
    fraction = (fraction + static_cast<uint64_t>(text[at] - '0') * unit) / 10;
  }
  return *value + fraction;
}

inline Value parse_size(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view suffix = trim(text.substr(digits));
  for (const char* units : {"|k|m|g|t", "b|kb|mb|gb|tb", "b|kib|mib|gib|tib"}) {
    if (const Value power = parse_keyword(suffix, units)) {
      return parse_scaled(text.substr(0, digits), uint64_t{1} << (10 * *power));
    }
  }
  return std::nullopt;
}

inline Value parse_policy(std::string_view text) {
  if (is_keyword(text, "grace")) return kPolicyGrace;
  if (is_keyword(text, "abort")) return kPolicyAbort;
  return take_prefix(text, "exit:") ? parse_whole(trim(text), UINT8_MAX) : std::nullopt;
}

// Only signals that a program can catch, and that do not stand for a crash.
inline Value parse_signal(std::string_view text) {
  constexpr std::array<uint64_t, 10> kNumbers{0,       SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1,
                                              SIGUSR2, SIGALRM, SIGTERM, SIGURG,  SIGWINCH};
  take_prefix(text, "sig");
  if (const Value place = parse_keyword(text, "none|hup|int|quit|usr1|usr2|alrm|term|urg|winch")) {
    return kNumbers[*place];
  }
  const Value number = parse_whole(text, static_cast<uint64_t>(SIGRTMAX));
  const bool named = std::find(kNumbers.begin(), kNumbers.end(), number) != kNumbers.end();
  return named || number >= static_cast<uint64_t>(SIGRTMIN) ? number : std::nullopt;
}

// Nothing for a bad value. Otherwise 0 or 1, a keyword's place, bytes, nanoseconds, a policy or a signal's number;
// 0 for a text. A blank value stands for the default.
inline Value parse(const Setting& setting, std::string_view text) {
  constexpr uint64_t kSecond = 1'000'000'000;
  if (text.size() > kLongestText) return std::nullopt;
  text = trim(text).empty() ? setting.fallback : trim(text);
  switch (setting.type) {
    case Type::kSwitch: {
      const Value place = parse_keyword(text, "0|1|false|true|no|yes|off|on");
      return place ? Value(*place % 2) : place;
    }
    case Type::kKeyword:
      return parse_keyword(text, setting.values);
    case Type::kText:
      return 0;
    case Type::kSize:
      return parse_size(text);
    case Type::kSecondsOrForever:
      return is_keyword(text, "forever") ? kForever : parse_scaled(text, kSecond);
    case Type::kSeconds:
      return parse_scaled(text, kSecond);
    case Type::kPolicy:
      return parse_policy(text);
    case Type::kSignal:
      return text.empty() ? 0 : parse_signal(text);
  }
  return std::nullopt;
}

}  // namespace ncclguard::settings
