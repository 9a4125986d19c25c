#include <algorithm>

#include "journal/journal.h"
#include "journal/mapping.h"
#include "ncclguard/fnv1a.h"

namespace ncclguard::journal {
namespace {

using format::Text;
using Length = uint32_t;

constexpr size_t kLongestText = 16 << 10;
constexpr size_t kIndexSlots = 1 << 17;
constexpr size_t kMostProbes = 256;

Text g_index[kIndexSlots];

format::Section& texts() { return g_header->sections[static_cast<size_t>(format::SectionKind::kText)]; }
char* bytes() { return reinterpret_cast<char*>(g_header) + texts().offset; }
Length& length_at(uint64_t offset) { return *reinterpret_cast<Length*>(bytes() + offset); }

Text put(std::string_view text, size_t leave_free) {
  if (text.empty()) return 0;
  const uint64_t size = sizeof(Length) + (text.size() + alignof(Length) - 1) / alignof(Length) * alignof(Length);
  uint64_t offset = 0;
  do {
    offset = safe::load(texts().claimed);
    if (offset + size + leave_free > texts().capacity) return 0;
  } while (!safe::replace(texts().claimed, offset, offset + size));
  std::memcpy(bytes() + offset + sizeof(Length), text.data(), text.size());
  safe::store(length_at(offset), static_cast<Length>(text.size()));
  return static_cast<Text>(offset);
}

std::string_view bounded(std::string_view text) { return {text.data(), std::min(text.size(), kLongestText)}; }

}  // namespace

Text intern(std::string_view wanted) {
  wanted = bounded(wanted);
  const uint64_t hash = fnv1a(wanted);
  Text stored = 0;
  for (size_t probe = 0; probe < kMostProbes; ++probe) {
    Text& slot = g_index[(hash + probe) % kIndexSlots];
    if (safe::load(slot) == 0) {
      if (stored == 0) stored = put(wanted, kIncidentReserve);
      if (stored == 0 || safe::replace(slot, 0, stored)) return stored;
    }
    if (text(safe::load(slot)) == wanted) return safe::load(slot);
  }
  return stored;
}

Text store_text(std::string_view text) { return put(bounded(text), 0); }

// A stray write of the job's can reach the mapping, so nothing in it is trusted.
std::string_view text(Text id) {
  const uint64_t start = uint64_t{id} + sizeof(Length);
  if (id == 0 || id % alignof(Length) != 0 || start > texts().capacity) return "";
  return {bytes() + start, std::min<uint64_t>(safe::load(length_at(id)), texts().capacity - start)};
}

}  // namespace ncclguard::journal
