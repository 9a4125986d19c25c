// Whether a name says that its value is a secret: a variable's, an argument's, a header's or an annotation's.
#pragma once

#include "ncclguard/secrets/text.h"

namespace ncclguard::secrets {

// Models have keys and tokens too, so under those names the value must also look the part. The later the
// kind, the less a value has to: under kPassword a lost word is the lesser harm.
enum class Name { kOrdinary, kKey, kToken, kSecret, kPassword };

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

// Models and compilers have passes too. `owner` is what stands before "pass", in the same word or the one before.
constexpr Name judge_pass(std::string_view owner, bool ends_variable) {
  if (is_listed(owner, "db pg mysql postgres mongo redis ssh smtp ftp proxy user admin root ")) return Name::kPassword;
  if (is_listed(owner,
                "by com sur low high band forward backward fwd bwd first second one two single multi num max ")) {
    return Name::kOrdinary;
  }
  if (ends_variable) return Name::kSecret;
  return owner.empty() ? Name::kToken : Name::kKey;
}

constexpr Name judge_word(std::string_view previous, std::string_view word, bool last) {
  if (ends_in_any(word, "password passwd passphrase pwd ")) {
    return same_word(word, "oldpwd") ? Name::kOrdinary : Name::kPassword;
  }
  if (ends_in(word, "pass") || same_word(word, "pw")) {
    return judge_pass(word.size() > 4 ? slice(word, 0, word.size() - 4) : previous, last && all(word, is_upper));
  }
  if (ends_in_any(word, "secret apikey accesskey secretkey authkey privatekey ") ||
      is_listed(word, "credential cred authorization ")) {
    return Name::kSecret;
  }
  if (ends_in(word, "token")) {
    if (is_listed(previous, "pad eos bos unk sep cls mask stop start end special next last first image per max ")) {
      return Name::kOrdinary;
    }
    return is_listed(previous, "api access auth bearer refresh session security ") ? Name::kSecret : Name::kToken;
  }
  if (same_word(word, "key")) {
    if (is_listed(previous, "api access secret private auth account encryption signing license ")) return Name::kSecret;
    return previous.empty() || is_listed(previous, "cache hash sort public primary ") ? Name::kOrdinary : Name::kKey;
  }
  if (same_word(word, "pat")) return Name::kKey;
  return is_listed(word, "auth oauth jwt cookie ") ? Name::kToken : Name::kOrdinary;
}

// API_KEYS and HF_TOKENS are lists of secrets. prompt_tokens is a count.
constexpr Name judge_plural(std::string_view previous, std::string_view word) {
  if (!ends_in(word, "s")) return Name::kOrdinary;
  const Name one = judge_word(previous, slice(word, 0, word.size() - 1), false);
  return one >= Name::kSecret || all(word, is_upper) ? one : Name::kOrdinary;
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
    if (found == Name::kToken && any(word, is_lower) && !is_listed(word, "header value string str ")) {
      found = Name::kKey;  // token_dtype is about tokens
    }
    const Name own = std::max(judge_word(previous, word, !any(name, is_letter)), judge_plural(previous, word));
    found = describes ? Name::kOrdinary : std::max(found, own);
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
    case '{':  // ODBC puts a password in braces too
      return value.ends_with('}') && value.find('"') == kNowhere &&
             !(any(value, is_upper) && any(value, is_lower) && any(value, is_digit));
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
  if (value.starts_with('/')) {
    const bool folders = std::ranges::count(value, '/') > 2 && !is_scrambled(value);
    return folders || value.size() < kShortestKey || !all(value, is_base64) || !any(value, is_upper);
  }
  return value.starts_with("./") || value.starts_with("../") || value.starts_with("~/");
}

constexpr bool is_secret(Name name, std::string_view value) {
  constexpr size_t kShortestToken = 8;
  constexpr size_t kShortestKey = 16;
  constexpr size_t kLongestCount = 15;
  if (name == Name::kOrdinary || is_placeholder(value) || is_path(value)) return false;
  if (name >= Name::kSecret) return true;
  const bool count = value.size() <= kLongestCount && std::ranges::count_if(value, is_letter) <= 1;  // 4096 or 1.5e12
  const bool vocabulary = is_one_of(value.front(), "<[") || static_cast<unsigned char>(value.front()) > '~';
  if (value.starts_with("0x") || count || vocabulary) return false;
  if (name == Name::kToken) return value.size() >= kShortestToken && (!any(value, is_blank) || any(value, is_digit));
  // Unlike "layers.0.attention" and "encoder_layer_11", a key has a long stretch with no separator, or is a UUID.
  const auto is_key = [](char c) { return is_base64(c) || c == '-'; };
  return value.size() >= kShortestKey && mixes_letters_and_digits(value) &&
         (all(value, is_key) || (all(value, is_encoded) && is_scrambled(value)));
}

}  // namespace ncclguard::secrets
