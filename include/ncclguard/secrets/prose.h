// What follows a secret name is often no value: an error after a colon, or code that a traceback quotes.
#pragma once

#include "ncclguard/secrets/names.h"

namespace ncclguard::secrets {

// "international", "AccessDenied" or "attention_mask".
constexpr bool is_wording(std::string_view text) {
  constexpr size_t kLongestWord = 20;
  for (std::string_view rest = text; !rest.empty();) {
    if (take_word(rest).size() > kLongestWord) return false;
  }
  return all(text, [](char c) { return is_letter(c) || is_one_of(c, "._-/"); }) && !is_scrambled(text);
}

// "blocks.0.norm1" or "layer_norm2".
constexpr bool is_numbered_name(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (is_digit(text[at]) && (is_letter(char_at(text, at + 1)) || run_end(text, at, is_digit) > at + 2)) return false;
  }
  return !any(text, is_upper) && all(text, is_dotted) && text.find_first_of("._") != kNowhere;
}

// "ThrottlingException", "cudaErrorIllegalAddress700", or a word that begins a complaint.
constexpr bool names_error(std::string_view word) {
  const std::string_view name = slice(word, 0, run_start(word, word.size(), is_digit));
  if (is_wording(name) && (name.find("Error") != kNowhere || name.ends_with("Exception"))) return true;
  return is_listed(word,
                   "a an the this is not must cannot field input command error errno failed invalid incorrect expired "
                   "missing required denied permission authentication unauthorized forbidden timeout ");
}

// For the value in "name: value". `next` is the text after it. A setting's name begins a line or has several words.
constexpr bool is_prose(Name kind, bool setting, std::string_view value, std::string_view next) {
  constexpr size_t kStatusDigits = 3;
  const std::string_view word = slice(value, is_one_of(char_at(value, 0), "([") ? 1 : 0,
                                      run_start(value, value.size(), [](char c) { return is_one_of(c, ".:)]"); }));
  const bool sentence = next.starts_with(' ') && is_letter(char_at(next, 1));
  if (names_error(word)) return true;
  if (kind == Name::kPassword) return false;
  if ((word.size() == kStatusDigits && all(word, is_digit)) || word.starts_with("http://") ||
      word.starts_with("https://")) {
    return true;
  }
  if (kind < Name::kSecret) return is_wording(word) || is_numbered_name(word);
  return is_wording(word) && word.find_first_of("_-/") == kNowhere && (sentence || !setting);
}

// "read(path)", "tokens[i]" or "args.api_key". Under a sure name, "john.smith" is no attribute.
constexpr bool is_expression(Name kind, std::string_view value) {
  const size_t end = run_end(value, 0, [](char c) { return is_identifier(c) || is_one_of(c, ".:->"); });
  const std::string_view path = slice(value, 0, end);
  const bool words = any(path, is_letter) && !any(path, is_digit) && !is_scrambled(path);
  if (is_one_of(char_at(value, end), "([")) {
    return words || (kind != Name::kPassword && path.find_first_of("._") != kNowhere);
  }
  const size_t dot = path.rfind('.');
  if (!words || end != value.size() || dot >= path.size() - 1) return false;
  return kind < Name::kSecret || is_listed(slice(path, 0, path.find('.')), "self args cfg config settings os ") ||
         is_listed(slice(path, dot + 1), "password token secret key ") ||
         (path.find('_', dot) != kNowhere && judge_name(slice(path, dot)) != Name::kOrdinary);
}

}  // namespace ncclguard::secrets
