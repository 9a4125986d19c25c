// Secrets that the name before them gives away: password=X, "api_key": "X", --token X and a URL's &sig=X.
#pragma once

#include "ncclguard/secrets/prose.h"
#include "ncclguard/secrets/shapes.h"

namespace ncclguard::secrets {

class Assignment {
 public:
  // `at` is what may separate a name from its value: an equals sign, a colon, a comma or a space.
  constexpr Assignment(const Input& input, size_t at) : input_(input), text_(input.text), at_(at) {}

  constexpr Range secret() {
    find_value();
    if (text_[at_] == ',' && quote_.empty()) return {};
    if (text_[at_] == ',' && is_later_item()) {
      const Range item = quoted_value();
      return is_secret(Name::kSecret, text_of(item)) ? item : Range{};
    }
    find_name();
    if (name_.empty() || !separates()) return {};
    const Name kind = judge();
    if (kind == Name::kOrdinary) return {};
    if (text_[at_] == ' ' && !is_flag() && !quote_.empty() && kind < Name::kSecret) return {};
    skip_scheme();
    const Range range = quote_.empty() ? bare_value(kind) : quoted_value();
    const std::string_view value = text_of(range);
    const bool cut = kind == Name::kToken && (input_.is_cut_at(range.end) || value.ends_with("..."));
    return is_secret(cut ? Name::kSecret : kind, value) && !is_ordinary(kind, range) ? range : Range{};
  }

 private:
  static constexpr size_t kLongestName = 96;
  static constexpr size_t kLongestScheme = 12;

  constexpr std::string_view text_of(Range range) const { return slice(text_, range.start, range.end); }
  constexpr char before_name() const { return char_at(text_, name_start_ - 1); }
  constexpr bool is_flag() const { return name_.starts_with("--"); }

  // Steps back over what may close a name, as in os.environ["NAME"] = and {\"name\":.
  constexpr void read_name(size_t end) {
    const size_t from = end - std::min(end, kLongestName);
    const std::string_view before = slice(text_, from, end);
    const size_t closed = text_[at_] == ' ' ? before.size() : run_start(before, before.size(), is_blank);
    const size_t last =
        run_start(before, closed, [](char c) { return is_quote(c) || c == '\\' || c == '[' || c == ']'; });
    const size_t first = run_start(before, last, is_base64url);
    name_ = slice(before, first, last);
    name_start_ = from + first;
  }

  constexpr void find_name() {
    read_name(at_);
    if (name_ == "str" && char_at(text_, name_start_ - 2) == ':') read_name(name_start_ - 2);  // token: str = "X"
  }

  // "API key" and "forward pass" are names of two words.
  constexpr Name judge() {
    if (text_[at_] == '=' && is_one_of(before_name(), "?&;") &&
        is_listed(name_, "sig signature x-amz-signature x-goog-signature key token ")) {
      return Name::kSecret;
    }
    if (text_[at_] == ':' && name_ == "PASS") return Name::kToken;  // a test's result
    if (before_name() == ' ' && is_listed(name_, "key token pass ")) {
      const size_t start = run_start(text_, name_start_ - 1, is_letter);
      const std::string_view both = slice(text_, start, name_start_ + name_.size());
      if (const Name kind = judge_name(both); kind == Name::kOrdinary || kind >= Name::kSecret) {
        name_ = both;
        name_start_ = start;
      }
    }
    return judge_name(name_);
  }

  // After a comma in auth=("me", "X"), HTTPBasicAuth(user, "X") or api_keys=["X", "Y"].
  constexpr bool is_later_item() {
    constexpr size_t kReach = 512;
    const size_t from = at_ - std::min(at_, kReach);
    const size_t bracket = slice(text_, from, at_).find_last_of("()[]{}\n");
    const size_t open = from + bracket;
    if (bracket == kNowhere || !is_one_of(text_[open], "([") || ends_literal()) return false;
    const size_t end = run_start(text_, open, [](char c) { return is_one_of(c, " =:"); });
    read_name(end);
    if (end == open) return ends_in(name_, "auth") || name_.ends_with("Credentials") || name_ == "login";
    if (slice(text_, end, open).find_first_of("=:") == kNowhere) return false;
    return ends_in_any(name_, "auth credentials ") ||
           (ends_in_any(name_, "keys tokens passwords ") && judge_name(name_) >= Name::kSecret);
  }

  // Any word may be the scheme of "Authorization: Scheme X". In "Authorization: Access denied" none is.
  constexpr void skip_scheme() {
    const size_t end = run_end(text_, value_, is_base64url);
    if (char_at(text_, end) != ' ') return;
    const std::string_view scheme = slice(text_, value_, end);
    const std::string_view next = slice(text_, end + 1, run_end(text_, end + 1, is_unquoted));
    const bool header = ends_in_any(name_, "authorization auth ") && text_[at_] != ' ';
    const bool word =
        all(scheme, is_letter) ? scheme.size() <= kLongestScheme : is_wording(scheme) || scheme.starts_with("AWS4-");
    if (is_listed(scheme, "bearer basic token apikey api-key ") || (header && word && !is_wording(next))) {
      value_ = end + 1;
      has_scheme_ = header;
    }
  }

  constexpr void find_value() {
    const bool doubled = text_[at_] != ' ' && is_one_of(char_at(text_, at_ + 1), "=>");
    value_ = text_[at_] == ' ' ? at_ + 1 : run_end(text_, at_ + (doubled ? 2 : 1), is_blank);
    const bool list = is_one_of(text_[at_], "=:") && is_one_of(char_at(text_, value_), "([");
    if (list && is_quote(char_at(text_, value_ + 1))) ++value_;
    const size_t start = value_ + (is_one_of(char_at(text_, value_), "rbfu") ? 1 : 0);
    const size_t mark = start + (char_at(text_, start) == '\\' ? 1 : 0);
    if (!is_quote(char_at(text_, mark))) return;
    const bool triple = char_at(text_, mark + 1) == text_[mark] && char_at(text_, mark + 2) == text_[mark];
    value_ = mark + (triple ? 3 : 1);
    quote_ = slice(text_, start, value_);
  }

  // As the quote in "password=" + x does.
  constexpr bool ends_literal() const { return !quote_.empty() && is_one_of(char_at(text_, value_), " \t,)"); }

  // With only a space before it, a value must be a long run of letters and digits.
  constexpr bool is_long_run() const {
    const size_t end = run_end(text_, value_, is_alnum);
    const std::string_view run = slice(text_, value_, end);
    return !is_one_of(char_at(text_, end), "_-/(") && is_secret(Name::kKey, run) && !names_error(run);
  }

  constexpr bool separates() const {
    const char next = char_at(text_, value_);
    if (ends_literal()) return false;
    switch (text_[at_]) {
      case ',':  // setenv("NAME", "X"), ('Name', 'X') and ["--token", "X"]
        return is_quote(char_at(text_, at_ - 1)) && !(is_flag() && next == '-');
      case ' ':
        return is_flag() ? next != '-' : !is_quote(char_at(text_, at_ - 1)) && (!quote_.empty() || is_long_run());
      case ':':  // in https://oauth2:X@host the URL's rule knows where X ends
        return next != ':' && !slice(text_, 0, name_start_).ends_with("://");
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

  // A password may hold any punctuation, so that ends a value only where the next field seems to begin.
  constexpr bool ends_bare_value(Name kind, size_t at) const {
    const char c = text_[at];
    const char next = char_at(text_, at + 1);
    if (is_quote(c)) return kind != Name::kPassword || !is_alnum(next) || !is_alnum(text_[at - 1]);
    if (c == '&' && is_one_of(before_name(), "?&")) return true;
    if (!is_one_of(c, kind >= Name::kSecret ? ",;" : ",;&")) return !is_unquoted(c);
    const size_t name_end =
        run_end(slice(text_, 0, at + kLongestName), at + 1, [](char one) { return is_identifier(one) || one == ' '; });
    return !is_unquoted(next) || char_at(text_, name_end) == '=';
  }

  constexpr Range bare_value(Name kind) const {
    size_t end = value_;
    while (end < text_.size() && !ends_bare_value(kind, end)) ++end;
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

  // ["HF_TOKEN", "HF_HOME"] and ('token', 'mask') list names. ('password', 'swordfish') is a pair.
  constexpr bool lists_names(Name kind, std::string_view value) const {
    if (text_[at_] != ',' || is_flag() || !any(name_, is_lower)) return false;
    const size_t open = name_start_ - (char_at(text_, name_start_ - 2) == 'b' ? 3 : 2);
    if (kind < Name::kSecret) return !is_secret(Name::kKey, value);
    return (is_wording(value) || is_numbered_name(value)) && !has_scheme_ && char_at(text_, open) != '(';
  }

  // Whether the value is no value at all, but a variable's name, a part of a sentence, or code.
  constexpr bool is_ordinary(Name kind, Range range) const {
    const std::string_view value = text_of(range);
    const bool variable = !any(value, is_lower) && !any(value, is_digit) && value.find('_') != kNowhere;
    if (variable && (kind != Name::kPassword || text_[at_] == ',' || judge_name(value) == kind)) return true;
    const bool label = text_[at_] == ':' && !is_quote(char_at(text_, at_ - 1));
    if (!quote_.empty()) {
      // A store's errors name the entry: secret "hf-creds" not found.
      const bool in_sentence = (label && kind < Name::kSecret) || (text_[at_] == ' ' && same_word(name_, "secret"));
      return lists_names(kind, value) || (in_sentence && (is_wording(value) || is_numbered_name(value)));
    }
    if (input_.code && !is_in_literal_or_comment()) return true;
    if (value == name_ || is_expression(kind, value)) return true;
    if (has_scheme_) return names_error(value);
    if (label) {
      const size_t indent = run_start(text_, name_start_, is_blank);
      const bool setting = indent == 0 || text_[indent - 1] == '\n' || name_.find_first_of("_- ") != kNowhere;
      const bool file = before_name() == '/';  // /etc/passwd: Read-only file system
      return is_prose(file ? Name::kKey : kind, setting, value, slice(text_, range.end));
    }
    if (!is_wording(value)) return false;
    if (is_flag() || (text_[at_] == '=' && value_ == at_ + 1)) {
      return kind < Name::kSecret && all(value, is_identifier) && value.find('_') != kNowhere;
    }
    return kind != Name::kPassword || text_[at_ + 1] == '=';
  }

  const Input& input_;
  std::string_view text_;
  size_t at_;
  std::string_view name_;
  size_t name_start_ = 0;
  std::string_view quote_;  // as it opened the value
  size_t value_ = 0;
  bool has_scheme_ = false;
};

}  // namespace ncclguard::secrets
