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

// Texts and frames are small, and those that belong together lie together.
std::string_view Sections::read_near(Window& window, const format::Section& from, uint64_t start,
                                     uint64_t count) const {
  constexpr uint64_t kBlock = 2048;
  if (start < window.start || start + count > window.start + window.bytes.size()) {
    window.start = start / kBlock * kBlock;
    const uint64_t used = std::min(from.claimed, from.capacity) * from.record_size;
    const uint64_t end = std::max(start + count, std::min((start + count + kBlock) / kBlock * kBlock, used));
    window.bytes.resize(end - window.start);
    bytes_.read(from.offset + window.start, window.bytes.data(), window.bytes.size());
  }
  return std::string_view(window.bytes).substr(start - window.start, count);
}

format::Frame Sections::frame(uint64_t index) const {
  const format::Section& frames = section(format::SectionKind::kFrames);
  format::Frame frame{};
  if (index < frames.capacity)
    read_near(frames_, frames, index * frames.record_size, frames.record_size)
        .copy(reinterpret_cast<char*>(&frame), sizeof frame);
  return frame;
}

std::string Sections::text(format::Text reference) const {
  const format::Section& texts = section(format::SectionKind::kText);
  uint32_t length = 0;
  const uint64_t start = uint64_t{reference} + sizeof length;
  if (reference == 0 || start > texts.capacity) return {};
  read_near(texts_, texts, reference, sizeof length).copy(reinterpret_cast<char*>(&length), sizeof length);
  if (length > texts.capacity - start) return {};
  return masked(read_near(texts_, texts, start, std::min(length, kLongestText)));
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
  if (reference == 0 || start > section.size()) return "";
  std::memcpy(&length, &section[reference], sizeof length);
  return length > section.size() - start ? "" : section.substr(start, std::min(length, kLongestText));
}

}  // namespace ncclguard::dossier
