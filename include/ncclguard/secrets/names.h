// Whether a name says that its value is a secret: a variable's, an argument's, a header's or an annotation's.
#pragma once

#include "ncclguard/secrets/text.h"

namespace ncclguard::secrets {

// Models have keys and tokens too, so under those names the value must also look the part.
enum class Name { kOrdinary, kKey, kToken, kSecret };

// Removes the first word of snake_case, kebab-case or camelCase. Digits belong to no word.
constexpr std::string_view take_word(std::string_view& name) {
  const size_t start = run_end(name, 0, [](char c) { return !is_letter(c); });
  const size_t capitals = run_end(name, start, is_upper);
  const bool acronym = capitals > start + 1 && is_lower(char_at(name, capitals));
  const size_t end = acronym ? capitals - 1 : run_end(name, capitals, is_lower);
  const std::string_view word = slice(name, start, end);
  name = slice(name, end);
  return word;
}

constexpr Name judge_word(std::string_view previous, std::string_view word) {
  // These also end words that are run together, as in PGPASSWORD.
  const auto ends_with = [&](std::string_view ending) {
    return same_word(slice(word, word.size() - ending.size()), ending);
  };
  if (any_item("password passwd passphrase secret apikey accesskey secretkey authkey privatekey ", ' ', ends_with) ||
      is_listed(word, "secrets credential credentials creds authorization ")) {
    return Name::kSecret;
  }
  if (ends_with("token")) {
    if (is_listed(previous, "pad eos bos unk sep cls mask stop start end special next last first image per max ")) {
      return Name::kOrdinary;
    }
    return is_listed(previous, "api access auth bearer refresh session security ") ? Name::kSecret : Name::kToken;
  }
  if (same_word(word, "key")) {
    if (is_listed(previous, "api access secret private auth account encryption signing license ")) return Name::kSecret;
    return previous.empty() || is_listed(previous, "cache hash sort public primary ") ? Name::kOrdinary : Name::kKey;
  }
  if (is_listed(word, "pass pwd pw pat ")) {
    return is_listed(previous, "db mysql redis smtp ftp proxy user admin root ") ? Name::kSecret : Name::kKey;
  }
  return is_listed(word, "auth oauth jwt cookie ") ? Name::kToken : Name::kOrdinary;
}

constexpr Name judge_name(std::string_view name) {
  constexpr std::string_view kAboutSecrets =
      "file path dir sock socket url uri endpoint host port name names user username type mode method provider backend "
      "env var fd id ids idx index len length size count limit budget timeout ttl expiry enabled required error ";
  Name found = Name::kOrdinary;
  std::string_view previous;
  for (std::string_view word = take_word(name); !word.empty(); word = take_word(name)) {
    const bool key_id = same_word(previous, "key") && same_word(word, "id");
    const bool describes = found != Name::kOrdinary && !key_id && is_listed(word, kAboutSecrets);
    found = describes ? Name::kOrdinary : std::max(found, judge_word(previous, word));
    previous = word;
  }
  return found;
}

// "{token}", "$TOKEN", "%s", "<pad>", "[UNK]" or "None".
constexpr bool is_placeholder(std::string_view value) {
  if (value.empty() ||
      is_listed(value, "none null nil nullptr true false yes no on off enabled disabled default str bool ")) {
    return true;
  }
  const std::string_view rest = slice(value, 1);
  switch (value.front()) {
    case '{':
      return value.ends_with('}') && value.find('"') == kNowhere;
    case '<':
      return value.ends_with('>');
    case '[':
      return value.ends_with(']');
    case '$':
      return rest.starts_with('{') || rest.starts_with('(') || (all(rest, is_identifier) && !any(rest, is_lower));
    default:
      return value == "%s";
  }
}

// One base64 key in 64 begins with a slash too.
constexpr bool is_path(std::string_view value) {
  constexpr size_t kShortestKey = 32;
  if (value.starts_with('/')) return value.size() < kShortestKey || !all(value, is_base64) || !any(value, is_upper);
  return value.starts_with("./") || value.starts_with("../") || value.starts_with("~/");
}

constexpr bool is_secret(Name name, std::string_view value) {
  constexpr size_t kShortestToken = 8;
  constexpr size_t kShortestKey = 16;
  constexpr size_t kLongestCount = 15;
  if (name == Name::kOrdinary || is_placeholder(value) || is_path(value)) return false;
  if (name == Name::kSecret) return true;
  if (value.starts_with("0x") || (value.size() <= kLongestCount && !any(value, is_letter))) return false;
  if (name == Name::kToken) return value.size() >= kShortestToken && (!any(value, is_blank) || any(value, is_digit));
  // Unlike "layers.0.attention" and "encoder_layer_11", a key has a long stretch with no separator, or is a UUID.
  const auto is_key = [](char c) { return is_base64(c) || c == '-'; };
  return value.size() >= kShortestKey && mixes_letters_and_digits(value) &&
         (all(value, is_key) || (all(value, is_encoded) && is_scrambled(value)));
}

}  // namespace ncclguard::secrets
