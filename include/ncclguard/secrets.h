// Masks secrets in the job's text, for the shim and the reader alike. docs/secrets.md says what counts as one.
// Nothing here allocates, locks or keeps state, so the crash path can call it.
//
// A secret is overwritten byte for byte. So offsets and limits hold, and a journal can be masked where it lies.
#pragma once

#include <span>

#include "ncclguard/secrets/assignments.h"
#include "ncclguard/secrets/commands.h"
#include "ncclguard/settings.h"

namespace ncclguard::secrets {

inline constexpr char kMask = '*';
inline constexpr size_t kShortestValue = 6;  // of a variable: a shorter one would match all over

// The values of secret variables, with a NUL after each.
using Values = std::string_view;

constexpr Range secret_at(const Input& input, size_t at) {
  switch (input.text[at]) {
    case ':':
      if (const Range cookies = cookies_at(input, at)) return cookies;
      return slice(input.text, at).starts_with("://") ? url_password_at(input, at) : Assignment(input, at).secret();
    case '=':
    case ',':
    case ' ':
      return Assignment(input, at).secret();
    case '-':
      if (const Range password = flag_password_at(input, at)) return password;
      return private_key_at(input, at);
    case '<':
      return element_at(input, at);
    case '(':
      return redis_password_at(input, at);
    case '"':
    case '\'':
      return random_literal_at(input, at);
    case 'B':
    case 'b':
      return bearer_at(input, at);
    case 'W':
    case 'w':
      if (const Range key = wandb_key_at(input, at)) return key;
      [[fallthrough]];
    default:
      return token_at(input, at);
  }
}

// Calls found(Range) for each secret that begins before `limit`. Ranges may overlap.
template <class Found>
constexpr void find_shapes(const Input& input, size_t limit, Found found) {
  size_t done = 0;
  for (size_t at = 0; at < std::min(limit, input.text.size()); ++at) {
    const bool mangled =
        input.text[at] == '_' && char_at(input.text, at + 1) == 'Z' && !is_dotted(char_at(input.text, at - 1));
    if (mangled) {
      at = run_end(input.text, at, is_identifier) - 1;
    } else if (const Range range = secret_at(input, at); range.end > done) {
      found(range);
      done = range.end;
      if (range.start == at) at = range.end - 1;
    }
  }
}

// A password such as "ubuntu" is also a part of paths and names, which verdicts depend on. It counts where it is alone.
constexpr bool is_part_of_name(std::string_view text, Range range) {
  constexpr size_t kLongestWord = 11;
  const std::string_view value = slice(text, range.start, range.end);
  if (value.size() > kLongestWord || !(all(value, is_lower) || all(value, is_upper) || all(value, is_digit))) {
    return false;
  }
  const auto joins = [](char c) { return is_base64url(c) || c == '/'; };
  const char next = char_at(text, range.end);
  return joins(char_at(text, range.start - 1)) || char_at(text, range.start - 1) == '.' || joins(next) ||
         (next == '.' && is_alnum(char_at(text, range.end + 1)));
}

template <class Found>
constexpr void find_value(const Input& input, std::string_view value, size_t limit, Found found) {
  constexpr size_t kShortestStart = 4;
  if (value.size() < kShortestValue) return;
  const std::string_view searched = slice(input.text, 0, limit + kShortestStart);
  const std::string_view start = slice(value, 0, kShortestStart);
  for (size_t at = searched.find(start); at != kNowhere; at = searched.find(start, at + 1)) {
    const std::string_view rest = slice(input.text, at);
    const auto same = static_cast<size_t>(std::ranges::mismatch(value, rest).in1 - value.begin());
    const Range range{at, at + same};
    if (same == value.size() ? !is_part_of_name(input.text, range) : input.is_cut_at(range.end)) found(range);
  }
}

// Copies as much of the text as `out` holds, and returns that part of `out`. The rest of the text is still looked at,
// so the cut leaves no start of a secret. `out` never holds a secret, even for a moment, and must not overlap the text.
constexpr std::string_view mask(Input input, Values values, std::span<char> out) {
  constexpr size_t kLookAhead = 16 << 10;
  out = out.first(std::min(out.size(), input.text.size()));
  input.text = slice(input.text, 0, out.size() + kLookAhead);
  std::fill(out.begin(), out.end(), '\0');
  const auto hide = [&](Range range) {
    for (size_t at = range.start; at < std::min(range.end, out.size()); ++at) out[at] = kMask;
  };
  find_shapes(input, out.size(), hide);
  any_item(values, '\0', [&](std::string_view value) {
    find_value(input, value, out.size(), hide);
    return false;
  });
  for (size_t at = 0; at < out.size(); ++at) {
    if (out[at] != kMask) out[at] = input.text[at];
  }
  return {out.data(), out.size()};
}

// The same for a value whose name may give it away, such as an annotation's.
constexpr std::string_view mask_named(std::string_view name, Input value, Values values, std::span<char> out) {
  if (!is_secret(judge_name(name), value.text)) return mask(value, values, out);
  out = out.first(std::min(out.size(), value.text.size()));
  std::fill(out.begin(), out.end(), kMask);
  return {out.data(), out.size()};
}

// Calls keep(item) for each secret of "a,b" or ["a", "b"]. Blanks separate items only under a plural name.
template <class Keep>
void find_in_list(std::string_view name, Name kind, std::string_view list, Keep keep) {
  if (kind == Name::kOrdinary || list.starts_with('{')) return;
  const std::string_view separators = ends_in_any(name, "keys tokens passwords ") ? ",;[]\"' \n" : ",;";
  for (size_t start = 0, end = 0; start < list.size(); start = end + 1) {
    end = std::min(list.find_first_of(separators, start), list.size());
    const std::string_view item = settings::trim(slice(list, start, end));
    if (item.size() >= kShortestValue && item.size() < list.size() && is_secret(kind, item)) keep(item);
  }
}

// Calls keep(value) for what "NAME=value" adds to the Values: the value, and secrets inside it that may show alone.
template <class Keep>
void find_in_variable(std::string_view entry, Keep keep) {
  const size_t equals = entry.find('=');
  if (equals == kNowhere) return;
  const std::string_view value = settings::trim(slice(entry, equals + 1));
  const std::string_view name = slice(entry, 0, equals);
  if (value.size() < kShortestValue || name == "PWD") return;
  const Name kind = judge_name(name);
  const bool secret = is_secret(kind, value);
  if (secret) keep(value);
  find_in_list(name, kind, value, keep);
  if (!secret && value.find("://") == kNowhere) return;
  find_shapes({value}, value.size(), [&](Range range) {
    if (range.end >= range.start + kShortestValue) keep(slice(value, range.start, range.end));
  });
}

constexpr bool holds(Values values, std::string_view value) {
  return any_item(values, '\0', [&](std::string_view known) { return known == value; });
}

}  // namespace ncclguard::secrets
