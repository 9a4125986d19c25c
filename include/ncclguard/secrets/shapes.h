// Secrets that their own shape gives away: vendors' tokens, private keys, and passwords in URLs.
#pragma once

#include <array>

#include "ncclguard/secrets/names.h"

namespace ncclguard::secrets {

struct Range {
  size_t start = 0;
  size_t end = 0;
  constexpr explicit operator bool() const { return end > start; }
};

struct Input {
  std::string_view text;
  bool cut = false;   // it may have lost its end, so the mere start of a secret counts there
  bool code = false;  // a line of source, where only a literal or a comment can hold a secret

  constexpr bool is_cut_at(size_t at) const { return (cut && at == text.size()) || slice(text, at).starts_with("..."); }
};

struct TokenShape {
  std::string_view prefix;
  size_t shortest;  // of what follows the prefix
  bool (*holds)(char);
  bool starts_word = false;  // ordinary words end in this prefix
};

constexpr bool is_upper_or_digit(char c) { return is_upper(c) || is_digit(c); }

inline constexpr TokenShape kTokenShapes[] = {
    // clang-format off
    {"hf_", 30, is_alnum}, {"hf_oauth_", 30, is_dotted}, {"hf_jwt_", 30, is_dotted}, {"api_org_", 30, is_alnum},
    {"ghp_", 20, is_alnum}, {"gho_", 20, is_alnum}, {"ghu_", 20, is_alnum}, {"ghs_", 20, is_alnum},
    {"ghr_", 20, is_alnum}, {"github_pat_", 20, is_identifier},
    {"glpat-", 20, is_dotted}, {"glptt-", 20, is_dotted}, {"gldt-", 20, is_dotted}, {"glrt-", 20, is_dotted},
    {"glcbt-", 20, is_dotted},
    {"AKIA", 16, is_upper_or_digit}, {"ASIA", 16, is_upper_or_digit, true},
    {"AIza", 30, is_base64url}, {"ya29.", 20, is_dotted}, {"GOCSPX-", 20, is_base64url},
    {"sk-ant-", 20, is_base64url}, {"sk-proj-", 20, is_base64url}, {"sk-svcacct-", 20, is_base64url},
    {"sk-admin-", 20, is_base64url}, {"sk-or-v1-", 20, is_alnum}, {"sk-", 20, is_alnum, true},
    {"xoxb-", 10, is_base64url}, {"xoxp-", 10, is_base64url}, {"xoxa-", 10, is_base64url}, {"xoxe-", 10, is_base64url},
    {"xoxr-", 10, is_base64url}, {"xoxs-", 10, is_base64url}, {"xapp-1-", 10, is_base64url},
    {"hooks.slack.com/", 20, is_encoded},
    {"wandb_v1_", 30, is_identifier}, {"nvapi-", 20, is_base64url}, {"pypi-AgE", 20, is_base64url},
    {"npm_", 36, is_alnum}, {"dckr_pat_", 20, is_base64url}, {"sk_live_", 20, is_alnum, true},
    {"gsk_", 40, is_alnum}, {"xai-", 40, is_alnum}, {"hvs.", 24, is_base64url, true},
    {"eyJ", 30, is_dotted},  // a JWT, or other JSON in base64
    // clang-format on
};

// Spares nearly every place of a text the walk through that table.
constexpr size_t pair_slot(char one, char next) { return static_cast<size_t>((one & 0x1f) << 5 | (next & 0x1f)); }
inline constexpr auto kBeginsToken = [] {
  std::array<bool, 1024> pairs{};
  for (const TokenShape& shape : kTokenShapes) pairs[pair_slot(shape.prefix[0], shape.prefix[1])] = true;
  return pairs;
}();

// An escape such as \n or %20 ends a word too.
constexpr bool starts_word(std::string_view text, size_t at) {
  return !is_alnum(char_at(text, at - 1)) || char_at(text, at - 2) == '\\' || char_at(text, at - 3) == '%';
}

constexpr Range token_at(const Input& input, size_t at) {
  const std::string_view text = input.text;
  if (!kBeginsToken[pair_slot(text[at], char_at(text, at + 1))]) return {};
  for (const TokenShape& shape : kTokenShapes) {
    if (text[at] != shape.prefix[0] || !slice(text, at).starts_with(shape.prefix)) continue;
    if (shape.starts_word && !starts_word(text, at)) continue;
    const size_t start = at + shape.prefix.size();
    const size_t end = run_end(text, start, shape.holds);
    const std::string_view body = slice(text, start, end);
    const bool cut = (input.is_cut_at(end) || body.ends_with("...")) && (any(body, is_upper) || any(body, is_digit));
    if (body.size() >= shape.shortest || cut) return {at, end};
  }
  return {};
}

// A key of the older kind is 40 hex digits, like a commit's hash, so it counts only just after the vendor's name.
constexpr Range wandb_key_at(const Input& input, size_t at) {
  constexpr size_t kDigits = 40;
  constexpr size_t kReach = 24;
  if (!same_word(slice(input.text, at, at + 5), "wandb")) return {};
  for (size_t start = at; start < at + kReach && !is_one_of(char_at(input.text, start), "/\n"); ++start) {
    if (run_end(input.text, start, is_hex) == start + kDigits && !is_dotted(char_at(input.text, start - 1))) {
      return {start, start + kDigits};
    }
  }
  return {};
}

constexpr Range private_key_at(const Input& input, size_t at) {
  constexpr size_t kLongestHeader = 48;
  const std::string_view header = slice(input.text, at, at + kLongestHeader);
  const size_t kind = header.starts_with("-----BEGIN ") ? header.find("PRIVATE KEY") : kNowhere;
  if (kind == kNowhere) return {};
  const size_t dashes = run_end(input.text, at + kind, [](char c) { return is_upper(c) || c == ' '; });
  const size_t start = run_end(input.text, dashes, [](char c) { return c == '-'; });
  return {start, std::min(input.text.find("-----END", start), input.text.size())};
}

constexpr Range bearer_at(const Input& input, size_t at) {
  constexpr size_t kShortest = 8;
  constexpr size_t kLongestWord = 16;
  const bool bearer = same_word(slice(input.text, at, at + 7), "bearer ");
  if (!bearer && !slice(input.text, at).starts_with("Basic ")) return {};
  const size_t start = input.text.find(' ', at) + 1;
  const size_t end = run_end(input.text, start, is_encoded);
  const std::string_view value = slice(input.text, start, end);
  const bool secret = bearer ? any(value, is_digit) || is_scrambled(value) || value.size() > kLongestWord
                             : is_scrambled(value) && value.size() % 4 == 0;
  return secret && (value.size() >= kShortest || input.is_cut_at(end)) ? Range{start, end} : Range{};
}

// `at` is the colon of a Cookie header. Any of its pairs may be the session's.
constexpr Range cookies_at(const Input& input, size_t at) {
  if (!ends_in(slice(input.text, 0, at), "cookie") || char_at(input.text, at + 1) != ' ') return {};
  if (char_at(input.text, run_end(input.text, at + 2, is_dotted)) != '=') return {};
  return {at + 2, run_end(input.text, at + 2, [](char c) { return is_unquoted(c) || c == ' '; })};
}

// `at` opens <SecretAccessKey>X</SecretAccessKey>, as in the answers of S3 and STS.
constexpr Range element_at(const Input& input, size_t at) {
  const size_t close = run_end(input.text, at + 1, is_base64url);
  if (char_at(input.text, close) != '>') return {};
  const size_t end = run_end(input.text, close + 1, [](char c) { return is_unquoted(c) && c != '<'; });
  const bool secret = slice(input.text, end).starts_with("</") &&
                      is_secret(judge_name(slice(input.text, at + 1, close)), slice(input.text, close + 1, end));
  return secret ? Range{close + 1, end} : Range{};
}

// `at` is the colon of "://". A user's name that is itself a token goes too.
constexpr Range url_password_at(const Input& input, size_t at) {
  constexpr size_t kLongest = 4096;
  if (!slice(input.text, at).starts_with("://")) return {};
  const size_t user = at + 3;
  const std::string_view text = slice(input.text, 0, user + kLongest);
  const size_t colon = run_end(text, user, [](char c) { return is_unquoted(c) && !is_one_of(c, ":/?#[,"); });
  const size_t mark = slice(text, user, colon).find('@');
  const size_t user_end = mark == kNowhere ? colon : user + mark;
  const bool token = is_secret(Name::kKey, slice(text, user, user_end));
  const size_t port_end = run_end(text, colon + 1, is_digit);
  const bool port = port_end > colon + 1 && (port_end == text.size() || is_one_of(text[port_end], "/?, "));
  const bool repository = slice(text, user).starts_with("git@");  // git@host:org/repo.git@branch
  if (char_at(text, colon) != ':' || port || repository)
    return token && mark != kNowhere ? Range{user, user_end} : Range{};

  // People leave slashes and at signs in a password unescaped.
  const size_t end = run_end(text, colon, [](char c) { return is_unquoted(c) || c == '\''; });
  const size_t first = slice(text, 0, end).find('@', colon);
  if (first == kNowhere) {
    const std::string_view rest = slice(text, colon + 1, end);
    const bool cut = (input.is_cut_at(end) || rest.ends_with("...")) && rest.find('/') == kNowhere;
    return cut ? Range{colon + 1, end} : Range{};
  }
  const size_t slash = run_end(text, first, [](char c) { return is_unquoted(c) && c != '/'; });
  const bool names_host = slice(text, first, slash).find_first_of(".:") != kNowhere;
  const size_t last = slice(text, 0, names_host ? slash : run_end(text, slash, is_unquoted)).rfind('@');
  if (slice(text, last).starts_with("@sha256:") || is_placeholder(slice(text, colon + 1, last))) return {};
  return {token ? user : colon + 1, last};
}

// The job's environment is not known where its source is read, so there any random-looking literal goes.
constexpr Range random_literal_at(const Input& input, size_t at) {
  constexpr size_t kShortest = 20;
  if (!input.code) return {};
  const size_t end = run_end(input.text, at + 1, [](char c) { return is_base64(c) || is_base64url(c); });
  const std::string_view literal = slice(input.text, at + 1, end);
  const bool random = literal.size() >= kShortest && is_scrambled(literal) && !is_path(literal);
  return random && char_at(input.text, end) == input.text[at] ? Range{at + 1, end} : Range{};
}

}  // namespace ncclguard::secrets
