// Secrets that the name before them gives away: password=X, "api_key": "X", --token X and a URL's &sig=X.
#pragma once

#include "ncclguard/secrets/shapes.h"

namespace ncclguard::secrets {

class Assignment {
 public:
  // `at` is what may separate a name from its value: an equals sign, a colon, a comma or a space.
  constexpr Assignment(const Input& input, size_t at) : input_(input), text_(input.text), at_(at) {}

  constexpr Range secret() {
    find_value();
    find_name();
    if (name_.empty() || !separates()) return {};
    const bool in_query = text_[at_] == '=' && is_one_of(char_at(text_, name_start_ - 1), "?&;");
    const Name kind = in_query && is_listed(name_, "sig signature x-amz-signature x-goog-signature key token ")
                          ? Name::kSecret
                          : judge_name(name_);
    if (kind == Name::kOrdinary) return {};
    if (text_[at_] == ' ' && !is_flag() && kind != Name::kSecret) return {};
    const size_t scheme_end = run_end(text_, value_, is_letter);
    if (char_at(text_, scheme_end) == ' ' && is_listed(slice(text_, value_, scheme_end), "bearer basic token ")) {
      value_ = scheme_end + 1;
    }
    const Range range = quote_.empty() ? bare_value() : quoted_value();
    const std::string_view value = slice(text_, range.start, range.end);
    if (quote_.empty() && is_code_or_prose(kind, range)) return {};
    const bool names_variable = !any(value, is_lower) && !any(value, is_digit) && value.find('_') != kNowhere;
    const bool cut = kind == Name::kToken && (input_.is_cut_at(range.end) || value.ends_with("..."));
    return !names_variable && is_secret(cut ? Name::kSecret : kind, value) ? range : Range{};
  }

 private:
  constexpr bool is_flag() const { return name_.starts_with("--"); }

  // Steps back over what may close a name, as in os.environ["NAME"] = and {\"name\":.
  constexpr void read_name(size_t end) {
    constexpr size_t kLongest = 96;
    const size_t from = end - std::min(end, kLongest);
    const std::string_view before = slice(text_, from, end);
    const size_t closed = text_[at_] == ' ' ? before.size() : run_start(before, before.size(), is_blank);
    const size_t last =
        run_start(before, closed, [](char c) { return is_quote(c) || c == '\\' || c == '[' || c == ']'; });
    const size_t first = run_start(before, last, is_base64url);
    name_ = slice(before, first, last);
    name_start_ = from + first;
  }

  constexpr void find_name() {
    if (quote_.empty() && text_[at_] == ',') return;
    read_name(at_);
    if (name_ == "str" && char_at(text_, name_start_ - 2) == ':') read_name(name_start_ - 2);  // token: str = "X"
  }

  constexpr void find_value() {
    const bool doubled = text_[at_] != ' ' && is_one_of(char_at(text_, at_ + 1), "=>");
    value_ = text_[at_] == ' ' ? at_ + 1 : run_end(text_, at_ + (doubled ? 2 : 1), is_blank);
    const size_t start = value_ + (is_one_of(char_at(text_, value_), "rbfu") ? 1 : 0);
    const size_t mark = start + (char_at(text_, start) == '\\' ? 1 : 0);
    if (!is_quote(char_at(text_, mark))) return;
    const bool triple = char_at(text_, mark + 1) == text_[mark] && char_at(text_, mark + 2) == text_[mark];
    value_ = mark + (triple ? 3 : 1);
    quote_ = slice(text_, start, value_);
  }

  constexpr bool separates() const {
    const char next = char_at(text_, value_);
    // In "password=" + x the quote ends a literal.
    if (!quote_.empty() && (is_blank(next) || next == ',' || next == ')')) return false;
    switch (text_[at_]) {
      case ',':  // setenv("NAME", "X") and ["--token", "X"]
        return is_quote(char_at(text_, at_ - 1)) && (is_flag() ? next != '-' : !any(name_, is_lower));
      case ' ':
        return is_flag() ? next != '-' : !quote_.empty() && !is_quote(char_at(text_, at_ - 1));
      case ':':
        return next != ':';
      default:
        return true;
    }
  }

  constexpr Range quoted_value() const {
    size_t end = value_;
    while (end < text_.size() && text_[end] != '\n' && !slice(text_, end).starts_with(quote_)) {
      end += text_[end] == '\\' ? 2 : 1;
    }
    return {value_, std::min(end, text_.size())};
  }

  constexpr Range bare_value() const {
    size_t end = run_end(text_, value_, [](char c) { return is_unquoted(c) && c != '&' && c != ';'; });
    const bool bracketed = is_one_of(char_at(text_, value_), "{[");
    while (end > value_ && is_one_of(text_[end - 1], bracketed ? ",)\\" : ",)]}\\")) --end;
    return {value_, end};
  }

  constexpr bool is_in_literal_or_comment() const {
    char open = '\0';
    for (size_t at = 0; at < at_; ++at) {
      const char c = text_[at];
      if (open == '\0' && (c == '#' || slice(text_, at).starts_with("//") || slice(text_, at).starts_with("/*"))) {
        return true;
      }
      if (c == '\\') ++at;
      if (is_quote(c) && (open == '\0' || open == c)) open = open == c ? '\0' : c;
    }
    return open != '\0';
  }

  // A message may quote code as well, in a traceback or an assert.
  constexpr bool is_code_or_prose(Name kind, Range range) const {
    if (input_.code && !is_in_literal_or_comment()) return true;
    const std::string_view value = slice(text_, range.start, range.end);
    const size_t path_end = run_end(value, 0, [](char c) { return is_identifier(c) || is_one_of(c, ".:->"); });
    const std::string_view path = slice(value, 0, path_end);
    const bool words = !mixes_letters_and_digits(path) && !is_scrambled(path);
    if ((words || path.find_first_of("._") != kNowhere) && is_one_of(char_at(value, path_end), "([")) return true;
    if (!words || path_end != value.size()) return false;
    const bool attribute = path.find('.') < path.size() - 1 && !path.ends_with("...") && any(path, is_letter);
    if (value == name_ || attribute) return true;
    if (is_flag() || (text_[at_] == '=' && value_ == at_ + 1)) {
      return kind != Name::kSecret && all(value, is_identifier) && value.find('_') != kNowhere;
    }
    const bool sentence = char_at(text_, range.end) == ' ' && all(value, is_letter);
    return kind != Name::kSecret || text_[at_] == '=' || sentence;
  }

  const Input& input_;
  std::string_view text_;
  size_t at_;
  std::string_view name_;
  size_t name_start_ = 0;
  std::string_view quote_;  // as it opened the value
  size_t value_ = 0;
};

}  // namespace ncclguard::secrets
