#include "publish/state_rows.h"

#include <utility>

#include "incident/lookup.h"
#include "safe/names.h"
#include "safe/system.h"

namespace ncclguard::publish {

using format::SectionKind;

void StateRows::reset(format::Nanos time, size_t bytes) {
  time_ = time;
  most_bytes_ = bytes;
  roll_back({});
}

void StateRows::roll_back(Mark mark) {
  mark_ = mark;
  bytes_.cut_to(mark.entries == 0 ? 0 : entries_[mark.entries - 1].start + entries_[mark.entries - 1].length);
}

void StateRows::Row::time(format::Nanos value) {
  next() << (value == 0 ? 0 : 1 + (rows_.time_ - std::min(value, rows_.time_)) / safe::kMicrosecond);
}

void StateRows::Row::uuid(std::span<const uint8_t> bytes) {
  next() << '"';
  for (const uint8_t byte : bytes) out_ << safe::hex(byte, 2);
  out_ << '"';
}

uint32_t StateRows::index_of(const void* source) const {
  const Entry* end = entries_ + mark_.entries;
  const Entry* found = std::find_if(entries_, end, [&](const Entry& entry) { return entry.source == source; });
  if (found == end) return 0;
  return static_cast<uint32_t>(
      std::count_if(entries_, found + 1, [&](const Entry& entry) { return entry.section == found->section; }));
}

uint32_t StateRows::add_entry(const void* source, SectionKind section, size_t start) {
  constexpr size_t kKeyPunctuation = std::string_view(R"(,"":])").size();
  if (mark_.entries == kMostEntries) return 0;
  const size_t length = bytes_.size() - start;
  entries_[mark_.entries++] = {source, section, static_cast<uint16_t>(start), static_cast<uint16_t>(length)};
  const uint32_t index = index_of(source);
  mark_.bytes += 1 + length + (index == 1 ? format::state::key(section).size() + kKeyPunctuation : 0);
  return index;
}

// A mangled name that is cut cannot be demangled, and a path is known by its end.
uint32_t StateRows::add_text(format::Text id) {
  std::string_view text = journal::text(id);
  const char* source = text.data();
  if (text.empty()) return 0;
  if (const uint32_t known = index_of(source)) return known;
  safe::Buffer<kUsualText> shortened;
  if (text.size() > kUsualText && text.starts_with("_Z")) {
    safe::write_function_name(shortened, text);
    text = shortened.view();
  } else if (text.size() > kUsualText && text.starts_with('/') && text.find(' ') == std::string_view::npos) {
    text.remove_prefix(text.size() - kUsualText / 2);
    text = (shortened << "..." << text).view();
  }
  const size_t start = bytes_.size();
  bytes_ << safe::Quoted{text, longest_text_};
  return add_entry(source, SectionKind::kText, start);
}

format::Site StateRows::add_site(format::Site site) {
  const incident::ShownFrames shown(site);
  uint32_t innermost = 0;
  for (size_t depth = shown.count; depth-- > 0;) {
    format::Frame frame = *shown.frames[depth];
    if (const format::Module* module = incident::module_of(frame)) add_row(module, *module);
    frame.caller = innermost;
    innermost = add_row(shown.frames[depth], frame);
  }
  if (shown.inside != nullptr && innermost != 0) {
    format::Frame frame = *shown.inside;
    frame.caller = innermost;
    innermost = add_row(&shown.inside->caller, frame);  // in another stack it may be the outer frame
  }
  return innermost == 0 ? 0 : innermost | (site & ~format::kSiteFrameMask);
}

void StateRows::write(safe::Writer& out) const {
  for (uint32_t kind = 0; kind < format::kMaxSections; ++kind) {
    bool any = false;
    for (const Entry& entry : std::span(entries_, mark_.entries)) {
      if (entry.section != static_cast<SectionKind>(kind)) continue;
      out << ',';
      if (!std::exchange(any, true)) out << '"' << format::state::key(entry.section) << "\":[";
      out << std::string_view(bytes_.view().data() + entry.start, entry.length);
    }
    if (any) out << ']';
  }
}

}  // namespace ncclguard::publish
