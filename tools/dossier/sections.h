// Bounds-checked access to the sections of one journal file.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "dossier/bytes.h"
#include "ncclguard/format.h"

namespace ncclguard::dossier {

class Sections {
 public:
  // Throws Unreadable unless the header is a journal's. A section that is out of bounds reads as empty.
  explicit Sections(Bytes& bytes);
  Sections(const Sections&) = delete;
  Sections& operator=(const Sections&) = delete;
  ~Sections() { bytes_.rest(); }

  const std::string& damage() const { return damage_; }

  // The record of a section that has just one, or zeros.
  template <class Record>
  Record single() const {
    std::vector<Record> records;
    append(records, 0, std::min<uint64_t>(section(Record::kSection).capacity, 1));
    return records.empty() ? Record{} : records.front();
  }

  // Every slot that may be in use, by index.
  template <class Record>
  std::vector<Record> slots() const {
    const format::Section& table = section(Record::kSection);
    std::vector<Record> records;
    append(records, 0, std::min(table.claimed, table.capacity));
    return records;
  }

  // The slots whose commit mark is set.
  template <class Record, class Mark>
  std::vector<Record> table(Mark Record::*mark) const {
    std::vector<Record> records = slots<Record>();
    std::erase_if(records, [mark](const Record& record) { return record.*mark == Mark{}; });
    records.shrink_to_fit();
    return records;
  }

  // The newest committed records of a ring, oldest first.
  template <class Record>
  std::vector<Record> ring(uint64_t most = std::numeric_limits<uint64_t>::max()) const {
    const format::Section& ring = section(Record::kSection);
    const uint64_t count = std::min({ring.claimed, ring.capacity, most});
    std::vector<Record> records;
    if (count == 0) return records;
    const uint64_t first = (ring.claimed - count) % ring.capacity;
    const uint64_t before_wrap = std::min(count, ring.capacity - first);
    records.reserve(count);
    append(records, first, before_wrap);
    append(records, 0, count - before_wrap);
    // A slot holds another seq where it was never committed, or where a live writer has come round again.
    size_t kept = 0;
    for (size_t index = 0; index < records.size(); ++index) {
      if (records[index].seq == ring.claimed - count + 1 + index) records[kept++] = records[index];
    }
    records.resize(kept);
    return records;
  }

  // These two read ahead. A live writer adds to both sections, so call them after reading the records that refer to
  // them.
  std::string text(format::Text reference) const;
  format::Frame frame(uint64_t index) const;  // zeros where there is none

  std::string all_text() const;

  const format::Section& section(format::SectionKind kind) const { return header_.sections[static_cast<size_t>(kind)]; }

 private:
  // Some of a section's bytes.
  struct Window {
    uint64_t start = 0;
    std::string bytes;
  };
  std::string_view read_near(Window& window, const format::Section& from, uint64_t start, uint64_t count) const;

  template <class Record>
  void append(std::vector<Record>& records, uint64_t first, uint64_t count) const {
    if (count == 0) return;
    const format::Section& from = section(Record::kSection);
    const uint64_t offset = from.offset + first * from.record_size;
    const size_t at = records.size();
    records.resize(at + count);
    if (from.record_size == sizeof(Record)) return bytes_.read(offset, &records[at], count * sizeof(Record));
    std::vector<char> raw(count * from.record_size);
    bytes_.read(offset, raw.data(), raw.size());
    for (uint64_t index = 0; index < count; ++index) {
      std::memcpy(&records[at + index], &raw[index * from.record_size],
                  std::min<size_t>(from.record_size, sizeof(Record)));
    }
  }

  Bytes& bytes_;
  format::Header header_{};
  std::string damage_;
  mutable Window texts_;
  mutable Window frames_;
};

// The text at `reference` within a text section, or empty.
std::string_view text_in(std::string_view section, format::Text reference);

}  // namespace ncclguard::dossier
