// Writing the journal. All of it needs an armed shim (startup::arm), and is signal-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

#include "ncclguard/format.h"
#include "safe/atomics.h"

namespace ncclguard::journal {

// The mapping. Where no file could be made it is anonymous memory, so writers never check.
inline format::Header* g_header = nullptr;

template <class Record>
format::Section& section() {
  return g_header->sections[static_cast<size_t>(Record::kSection)];
}

// Every slot of a section, used or not.
template <class Record>
std::span<Record> slots() {
  const format::Section& where = section<Record>();
  return {reinterpret_cast<Record*>(reinterpret_cast<char*>(g_header) + where.offset), where.capacity};
}

inline format::Process& process() { return slots<format::Process>()[0]; }
inline format::Coverage& coverage() { return slots<format::Coverage>()[0]; }

// A record of that table has been lost for lack of room, which the report must say.
inline void note_overflow(format::SectionKind table) { safe::set_bits(coverage().overflowed, bit(table)); }

// A table's next unused slot, or null when it is full.
template <class Record>
Record* claim() {
  const uint64_t count = safe::add(section<Record>().claimed);
  return count <= section<Record>().capacity ? &slots<Record>()[count - 1] : nullptr;
}

// Overwrites a slot, its commit mark last. `mark` is the record's first field.
template <class Record, class Mark>
void commit(Record& slot, const Record& value, Mark Record::*mark) {
  safe::store(slot.*mark, Mark{});
  __atomic_thread_fence(__ATOMIC_RELEASE);
  std::memcpy(reinterpret_cast<char*>(&slot) + sizeof(Mark), reinterpret_cast<const char*>(&value) + sizeof(Mark),
              sizeof(Record) - sizeof(Mark));
  safe::store(slot.*mark, value.*mark);
}

template <class Record>
Record& ring_slot(uint64_t seq) {
  return slots<Record>()[(seq - 1) & (section<Record>().capacity - 1)];
}

// Commits `value` as a ring's next record, and sets its seq.
template <class Record>
void append(Record& value) {
  value.seq = safe::add(section<Record>().claimed);
  commit(ring_slot<Record>(value.seq), value, &Record::seq);
}

// A ring's record, or null once it has been overwritten.
template <class Record>
Record* find(uint64_t seq) {
  Record& slot = ring_slot<Record>(seq);
  return seq != 0 && safe::load(slot.seq) == seq ? &slot : nullptr;
}

// Stores a text once however often it is asked for. Returns 0 when the section is full.
// Secrets are masked before the text is cut at `longest`, so a caller must not cut it first.
format::Text intern(std::string_view text, size_t longest = SIZE_MAX);

// Stores a text without looking for a twin. It may use a reserve that `intern` leaves alone, so it is for incidents.
format::Text store_text(std::string_view text, size_t longest = SIZE_MAX);

std::string_view text(format::Text id);

// The process's dossier folder, or "" where it has none.
const char* folder();

// The slots of a table that have been handed out. A slot whose mark is 0 holds nothing.
template <class Record>
std::span<Record> used_slots() {
  const std::span<Record> all = slots<Record>();
  return all.first(std::min<uint64_t>(safe::load(section<Record>().claimed), all.size()));
}

}  // namespace ncclguard::journal
