#include "dossier/sections.h"

#include <fmt/format.h>

#include "dossier/masking.h"

namespace ncclguard::dossier {
namespace {

// Far above what the shim writes. They keep a damaged header from claiming the reader's memory.
constexpr uint64_t kLargestSection = 256U << 20;
constexpr uint64_t kMostRecords = 1U << 20;
constexpr uint32_t kSmallestRecord = 16;
constexpr uint32_t kLongestText = 1U << 16;

bool fits(const format::Section& section, uint64_t file_size) {
  const bool is_text = section.kind == format::SectionKind::kText;
  if (is_text ? section.record_size != 1 : section.record_size < kSmallestRecord || section.capacity > kMostRecords) {
    return false;
  }
  return section.offset <= file_size &&
         section.capacity <= std::min(file_size - section.offset, kLargestSection) / section.record_size;
}

format::Header read_header(Bytes& bytes, uint64_t file_size) {
  if (file_size == 0) throw Unreadable("the file is empty");
  format::Header header{};
  bytes.read(0, &header, std::min<uint64_t>(file_size, sizeof header));
  if (header.magic != format::kMagic) throw Unreadable("not a journal, or its header is damaged");
  if (file_size < sizeof header) throw Unreadable("the file is cut short");
  if (header.version != format::kVersion) {
    throw Unreadable(
        fmt::format("journal format {}, and this ncclguard reads format {}", header.version, format::kVersion));
  }
  return header;
}

}  // namespace

Sections::Sections(Bytes& bytes) : bytes_(bytes) {
  uint64_t file_size = 0;
  try {
    file_size = bytes.size();
    header_ = read_header(bytes, file_size);
  } catch (const Unreadable&) {
    bytes.rest();
    throw;
  }
  for (uint32_t index = 1; index < format::kMaxSections; ++index) {
    format::Section& section = header_.sections[index];
    if (section.capacity == 0) continue;
    if (static_cast<uint32_t>(section.kind) == index && fits(section, file_size)) continue;
    section = {};
    damage_ = file_size < header_.file_size
                  ? fmt::format("the file is cut short ({} of {} bytes)", file_size, header_.file_size)
                  : "its table of sections is damaged";
  }
}

std::string Sections::text(format::Text reference) const {
  const format::Section& texts = section(format::SectionKind::kText);
  uint32_t length = 0;
  const uint64_t start = uint64_t{reference} + sizeof length;
  if (reference == 0 || start > texts.capacity) return {};
  bytes_.read(texts.offset + reference, &length, sizeof length);
  if (length > texts.capacity - start) return {};
  std::string text(std::min(length, kLongestText), '\0');
  bytes_.read(texts.offset + start, text.data(), text.size());
  return masked(text);
}

std::string Sections::all_text() const {
  const format::Section& texts = section(format::SectionKind::kText);
  std::string text(std::min(texts.claimed, texts.capacity), '\0');
  bytes_.read(texts.offset, text.data(), text.size());
  mask_text_section(text);
  return text;
}

std::string_view text_in(std::string_view section, format::Text reference) {
  uint32_t length = 0;
  const uint64_t start = uint64_t{reference} + sizeof length;
  if (reference == 0 || start > section.size()) return {};
  std::memcpy(&length, &section[reference], sizeof length);
  return length > section.size() - start ? std::string_view() : section.substr(start, std::min(length, kLongestText));
}

}  // namespace ncclguard::dossier
