#include "health/facts_source.h"

#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::health {

void FactWriter::set(std::string_view key, std::string_view value) {
  const auto known = entries_.find(key);
  const std::string_view last = known == entries_.end() ? std::string_view() : journal::text(known->second.value);
  if (value != last) stamp(key, value);
}

void FactWriter::set(std::string_view key, uint64_t value) { set(key, std::to_string(value)); }

void FactWriter::stamp(std::string_view key, std::string_view value) {
  format::Fact fact{
      .time = safe::now(), .key = journal::intern(key), .value = value.empty() ? 0 : journal::intern(value)};
  if (fact.key == 0 || (fact.value == 0 && !value.empty())) return;

  Entry& entry = entries_[std::string(key)];
  const format::Section& ring = journal::section<format::Fact>();
  constexpr uint64_t kWriters = 2;  // each may be about to append
  if (entry.records < 2 && safe::load(ring.claimed) + kWriters <= ring.capacity) {
    journal::append(fact);
    entry.newest = fact.seq;
    ++entry.records;
  } else if (entry.records != 0) {
    fact.seq = entry.newest;
    journal::commit(journal::ring_slot<format::Fact>(fact.seq), fact, &format::Fact::seq);
  }
  entry.value = fact.value;
}

}  // namespace ncclguard::health
