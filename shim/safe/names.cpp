#include "safe/names.h"

#include <charconv>

namespace ncclguard::safe {
namespace {

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// A length, then that many characters.
std::string_view take_identifier(std::string_view& text) {
  take(text, "L");
  size_t length = 0;
  const char* start = std::from_chars(text.data(), text.data() + text.size(), length).ptr;
  text.remove_prefix(static_cast<size_t>(start - text.data()));
  if (length > text.size()) return "";
  text.remove_prefix(length);
  return {start, length};
}

void write_name(Writer& out, std::string_view rest, std::string_view whole) {
  const size_t start = out.size();
  const bool nested = take(rest, "N");
  const char* separator = take(rest, "St") ? "std::" : "";
  do {
    const std::string_view identifier = take_identifier(rest);
    if (identifier.empty()) break;
    if (identifier.starts_with("_GLOBAL__N")) continue;
    out << separator << identifier;
    separator = "::";
  } while (nested);
  if (out.size() == start) out << whole;
}

}  // namespace

void write_function_name(Writer& out, std::string_view symbol) {
  std::string_view rest = symbol;
  write_name(out, take(rest, "_Z") ? rest : "", symbol);
}

void write_type_name(Writer& out, std::string_view mangled) { write_name(out, mangled, mangled); }

}  // namespace ncclguard::safe
