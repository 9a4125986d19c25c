// Collects a state record's rows, with the texts and frames that they refer to, for as long as they fit. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "ncclguard/format/state.h"
#include "safe/writer.h"

namespace ncclguard::publish {

class StateRows {
 public:
  // Times count back from `time`. The rows and their keys may take `bytes`.
  void reset(format::Nanos time, size_t bytes);
  void allow(size_t bytes) { most_bytes_ = bytes; }

  // False if it did not fit, and then nothing is added. A record is added once however often it is offered.
  template <class Record>
  bool add(const Record& record, size_t longest_text = kUsualText) {
    if (index_of(&record) != 0) return true;
    const Mark before = mark_;
    longest_text_ = longest_text;
    if (add_row(&record, record) != 0 && mark_.bytes <= most_bytes_) return true;
    roll_back(before);
    return false;
  }

  // Writes `,"key":[row,...]` for each section that has any.
  void write(safe::Writer& out) const;

 private:
  static constexpr size_t kUsualText = 160;
  static constexpr size_t kLongestRow = 512;
  static constexpr size_t kMostEntries = 448;

  struct Entry {
    const void* source;  // in the journal
    format::SectionKind section;
    uint16_t start;
    uint16_t length;
  };
  struct Mark {
    size_t entries;
    size_t bytes;
  };

  // What format::state::columns writes to.
  class Row {
   public:
    explicit Row(StateRows& rows) : rows_(rows) {}
    template <class Number>
    void number(Number value) {
      if constexpr (std::is_enum_v<Number>) {
        next() << static_cast<uint64_t>(value);
      } else {
        next() << value;
      }
    }
    void bits(uint64_t value) { next() << '"' << safe::hex(value) << '"'; }
    void time(format::Nanos value);
    void text(format::Text id) { next() << rows_.add_text(id); }
    void site(format::Site site) { next() << rows_.add_site(site); }
    template <size_t kBytes>
    void name(const char (&field)[kBytes]) {
      next() << safe::Quoted{safe::field_text(field), kBytes};
    }
    void uuid(std::span<const uint8_t> bytes);
    std::string_view close() { return (out_ << ']').view(); }

   private:
    safe::Writer& next() { return out_ << (out_.size() == 0 ? '[' : ','); }
    StateRows& rows_;
    safe::Buffer<kLongestRow> out_;
  };

  // These return 1 + the index within the section, or 0.
  template <class Record>
  uint32_t add_row(const void* source, Record copy) {
    if (const uint32_t known = index_of(source)) return known;
    Row row(*this);
    format::state::columns(row, copy);
    const size_t start = bytes_.size();
    bytes_ << row.close();
    return add_entry(source, Record::kSection, start);
  }
  uint32_t add_text(format::Text id);
  uint32_t add_entry(const void* source, format::SectionKind section, size_t start);
  uint32_t index_of(const void* source) const;

  format::Site add_site(format::Site site);
  void roll_back(Mark mark);

  format::Nanos time_ = 0;
  size_t most_bytes_ = 0;
  size_t longest_text_ = 0;
  Mark mark_{};
  Entry entries_[kMostEntries]{};
  safe::Buffer<format::state::kLongestFile> bytes_;
};

}  // namespace ncclguard::publish
