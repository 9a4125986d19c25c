// Writes journals as the shim would, record by record, for tests and benchmarks of the reader.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dossier/process.h"
#include "ncclguard/format.h"

namespace ncclguard::testing {

class JournalBuilder {
 public:
  // A process that started at 1 s on a node of its own, and has not ended. -1 is "the launcher gave none".
  explicit JournalBuilder(int rank = 0, int world_size = 1);

  format::Process self{};
  format::Coverage coverage{};

  format::Text text(std::string_view bytes);
  // A Python frame, called from `caller`.
  format::Site site(std::string_view file, int line, std::string_view function, format::Site caller = 0);
  void fact(std::string_view key, std::string_view value, format::Nanos time = 0);

  // Appends to the record's section, and numbers a `seq` left at 0. The reference holds until the next add of its type.
  template <class Record>
  Record& add(Record record) {
    Section& section = sections_[Record::kSection];
    section.record_size = sizeof(Record);
    if constexpr (requires { record.seq; }) {
      if (record.seq == 0) record.seq = section.bytes.size() / sizeof(Record) + 1;
    }
    section.bytes.resize(section.bytes.size() + sizeof(Record));
    return *new (&section.bytes[section.bytes.size() - sizeof(Record)]) Record(record);
  }

  // The record that was added as number `index`, from 0.
  template <class Record>
  Record& at(size_t index) {
    return *reinterpret_cast<Record*>(&sections_.at(Record::kSection).bytes.at(index * sizeof(Record)));
  }

  // Fixes a section's capacity, a power of two. A ring then wraps; by default all records fit.
  void capacity(format::SectionKind kind, uint64_t records) { sections_[kind].capacity = records; }

  std::string bytes() const;
  void write(const std::string& folder) const;  // as FOLDER/journal, sparse; makes FOLDER
  dossier::Process load() const;

 private:
  struct Section {
    uint32_t record_size = 0;
    uint64_t capacity = 0;
    std::vector<char> bytes;
  };
  // Calls put(offset, bytes) for each piece of the file, and returns the file's size.
  uint64_t lay_out(const std::function<void(uint64_t, std::string_view)>& put) const;

  std::map<format::SectionKind, Section> sections_;
  std::map<std::string, format::Text, std::less<>> known_texts_;
};

// Appends to the file that FUZZ_SEEDS names, if any. tests/fuzz/make_seeds.py reads it.
void offer_as_seed(std::string_view bytes);

}  // namespace ncclguard::testing
