// What the rules for secrets ask about ASCII text. No locale is consulted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace ncclguard::secrets {

inline constexpr size_t kNowhere = std::string_view::npos;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_letter(char c) { return is_upper(c) || is_lower(c); }
constexpr bool is_alnum(char c) { return is_letter(c) || is_digit(c); }
constexpr bool is_hex(char c) { return is_digit(c) || (c >= 'a' && c <= 'f'); }
constexpr bool is_identifier(char c) { return is_alnum(c) || c == '_'; }
constexpr bool is_base64url(char c) { return is_identifier(c) || c == '-'; }
constexpr bool is_dotted(char c) { return is_base64url(c) || c == '.'; }
constexpr bool is_base64(char c) { return is_alnum(c) || c == '+' || c == '/' || c == '='; }
constexpr bool is_encoded(char c) { return is_dotted(c) || is_base64(c) || c == '~'; }
constexpr bool is_blank(char c) { return c == ' ' || c == '\t'; }
constexpr bool is_quote(char c) { return c == '"' || c == '\'' || c == '`'; }
constexpr bool is_unquoted(char c) { return static_cast<unsigned char>(c) > ' ' && !is_quote(c); }
constexpr bool is_one_of(char c, std::string_view set) { return set.find(c) != kNowhere; }

// NUL outside the text, also for an index that has wrapped below 0.
constexpr char char_at(std::string_view text, size_t at) { return at < text.size() ? text[at] : '\0'; }

constexpr std::string_view slice(std::string_view text, size_t start, size_t end = kNowhere) {
  start = std::min(start, text.size());
  return {text.data() + start, std::clamp(end, start, text.size()) - start};
}

// The end of the run of such characters that begins at `at`, and the start of the one that ends there.
template <class Test>
constexpr size_t run_end(std::string_view text, size_t at, Test test) {
  while (at < text.size() && test(text[at])) ++at;
  return at;
}
template <class Test>
constexpr size_t run_start(std::string_view text, size_t at, Test test) {
  while (at > 0 && test(text[at - 1])) --at;
  return at;
}

constexpr bool all(std::string_view text, bool (*test)(char)) { return std::all_of(text.begin(), text.end(), test); }
constexpr bool any(std::string_view text, bool (*test)(char)) { return std::any_of(text.begin(), text.end(), test); }

constexpr bool same_word(std::string_view word, std::string_view lower) {
  return std::equal(word.begin(), word.end(), lower.begin(), lower.end(),
                    [](char c, char wanted) { return (is_upper(c) ? c - 'A' + 'a' : c) == wanted; });
}

constexpr bool ends_in(std::string_view word, std::string_view lower) {
  return same_word(slice(word, word.size() - lower.size()), lower);
}

// Whether `test` holds for any item. A separator follows each item of the list.
template <class Test>
constexpr bool any_item(std::string_view list, char separator, Test test) {
  for (size_t start = 0, end = 0; (end = list.find(separator, start)) != kNowhere; start = end + 1) {
    if (test(slice(list, start, end))) return true;
  }
  return false;
}

constexpr bool is_listed(std::string_view word, std::string_view list) {
  return any_item(list, ' ', [&](std::string_view item) { return same_word(word, item); });
}

// Also for words that are run together, as in PGPASSWORD.
constexpr bool ends_in_any(std::string_view word, std::string_view list) {
  return any_item(list, ' ', [&](std::string_view item) { return ends_in(word, item); });
}

constexpr bool mixes_letters_and_digits(std::string_view text) { return any(text, is_letter) && any(text, is_digit); }

// Random base64 changes between capitals, small letters and digits at six places in ten. CamelCase may come near
// that, but its small letters stand together.
constexpr bool is_scrambled(std::string_view text) {
  size_t changes = 0;
  size_t in_words = 0;
  for (size_t at = 1; at < text.size(); ++at) {
    const char one = text[at - 1];
    const char next = text[at];
    if (is_lower(next) && (is_lower(one) || is_lower(char_at(text, at + 1)))) ++in_words;
    if (is_alnum(one) && is_alnum(next) && (is_upper(one) != is_upper(next) || is_digit(one) != is_digit(next))) {
      ++changes;
    }
  }
  return any(text, is_upper) && any(text, is_lower) && 5 * changes > 2 * text.size() &&
         20 * in_words < 11 * text.size();
}

}  // namespace ncclguard::secrets
