#include "dossier/masking.h"

#include <unistd.h>

#include <cstdint>
#include <cstring>

#include "ncclguard/secrets.h"

namespace ncclguard::dossier {
namespace {

secrets::Values own_values() {
  static const std::string values = [] {
    std::string found;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      secrets::find_in_variable(*entry, [&](std::string_view value) { found.append(value).push_back('\0'); });
    }
    return found;
  }();
  return values;
}

std::string mask(const secrets::Input& input, std::string_view name) {
  std::string out(input.text.size(), '\0');
  secrets::mask_named(name, input, own_values(), out);
  return out;
}

// The sizes at which shims cut an annotation, NCCL's warning, an exception's text and any other text.
bool may_be_cut(size_t size) { return size == 88 || size == 1024 || size == 4096 || size == 16384; }

}  // namespace

std::string masked(std::string_view text, std::string_view name) {
  return mask({.text = text, .cut = may_be_cut(text.size())}, name);
}

std::string masked_source_line(std::string_view line) { return mask({.text = line, .code = true}, {}); }

void mask_field(std::span<char> field, std::string_view name) {
  const std::string_view text(field.data(), strnlen(field.data(), field.size()));
  mask({.text = text, .cut = text.size() + 1 >= field.size()}, name).copy(field.data(), field.size());
}

// A length ends in NULs, so each text begins a run of other bytes. That also finds one whose writer was killed before
// it wrote the length.
void mask_text_section(std::span<char> section) {
  const std::string_view bytes(section.data(), section.size());
  for (size_t at = 0; (at = bytes.find_first_not_of('\0', at)) != std::string_view::npos;) {
    const std::string_view run = bytes.substr(at, bytes.find('\0', at) - at);
    uint32_t length = 0;
    if (at >= sizeof length) std::memcpy(&length, &section[at - sizeof length], sizeof length);
    masked(length != 0 ? run.substr(0, length) : run).copy(&section[at], run.size());
    at += run.size();
  }
}

}  // namespace ncclguard::dossier
