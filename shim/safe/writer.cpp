#include "safe/writer.h"

#include <algorithm>

#include "safe/glibc.h"

namespace ncclguard::safe {
namespace {

struct Character {
  char32_t code;
  size_t bytes;  // 0 for invalid UTF-8
};

Character decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < bytes) return {};
  char32_t code = lead & (0x7fU >> bytes);
  for (size_t at = 1; at < bytes; ++at) {
    if ((text[at] & 0xc0) != 0x80) return {};
    code = code << 6 | (text[at] & 0x3f);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x1'0000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[bytes] || code > 0x10'ffff || surrogate ? Character{} : Character{code, bytes};
}

// Controls, line separators, and the marks that reorder a line.
bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

using Spelling = void (*)(Writer& out, Character character, std::string_view bytes);

void spell_for_terminal(Writer& out, Character character, std::string_view bytes) {
  if (character.bytes != 0 && !steers_terminal(character.code)) {
    out << bytes;
    return;
  }
  for (const char byte : bytes) out << "\\x" << hex(static_cast<unsigned char>(byte), 2);
}

void spell_for_json(Writer& out, Character character, std::string_view bytes) {
  if (character.bytes == 0) {
    out << "\\ufffd";
  } else if (character.code == '\n') {
    out << "\\n";
  } else if (steers_terminal(character.code)) {
    out << "\\u" << hex(character.code, 4);
  } else {
    out << (character.code == '"' || character.code == '\\' ? "\\" : "") << bytes;
  }
}

void spell(Writer& out, std::string_view text, size_t limit, Spelling spelling) {
  const size_t start = out.size();
  while (!text.empty()) {
    const Character character = decode(text);
    const size_t bytes = std::max<size_t>(character.bytes, 1);
    const size_t before = out.size();
    spelling(out, character, {text.data(), bytes});
    if (out.size() - start > limit || out.full()) {
      out.cut_to(before) << "...";
      return;
    }
    text.remove_prefix(bytes);
  }
}

}  // namespace

Writer& Writer::operator<<(std::string_view text) {
  const size_t bytes = std::min(text.size(), storage_.size() - 1 - size_);
  std::copy_n(text.data(), bytes, storage_.data() + size_);
  size_ += bytes;
  storage_[size_] = '\0';
  return *this;
}

Writer& Writer::cut_to(size_t size) {
  size_ = std::min(size, size_);
  storage_[size_] = '\0';
  return *this;
}

Writer& Writer::operator<<(Digits digits) {
  constexpr size_t kMostDigits = 20;
  char text[kMostDigits];
  size_t count = 0;
  while (count < kMostDigits && (digits.value != 0 || count < digits.width)) {
    text[kMostDigits - ++count] = "0123456789abcdef"[digits.value % digits.base];
    digits.value /= digits.base;
  }
  return *this << std::string_view(text + kMostDigits - count, count);
}

Writer& Writer::operator<<(Printable printable) {
  spell(*this, printable.text, printable.limit, spell_for_terminal);
  return *this;
}

Writer& Writer::operator<<(Quoted quoted) {
  spell(*this << '"', quoted.text, quoted.limit, spell_for_json);
  return *this << '"';
}

Writer& Writer::operator<<(ShellWord word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+:@";
  if (!word.text.empty() && word.text.find_first_not_of(kPlain) == std::string_view::npos) return *this << word.text;
  spell(*this << "$'", word.text, SIZE_MAX, [](Writer& out, Character character, std::string_view bytes) {
    if (bytes == "'" || bytes == "\\") out << '\\';
    spell_for_terminal(out, character, bytes);
  });
  return *this << '\'';
}

Writer& Writer::operator<<(Error error) {
  const char* text = error_text(error.number);
  return text != nullptr ? *this << text : *this << "error " << error.number;
}

}  // namespace ncclguard::safe
