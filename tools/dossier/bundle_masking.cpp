#include "dossier/bundle_masking.h"

#include <fmt/format.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "dossier/masking.h"
#include "dossier/process.h"
#include "ncclguard/format/state.h"
#include "ncclguard/format/state_sum.h"

namespace ncclguard::dossier {
namespace {

using Json = nlohmann::ordered_json;
using format::SectionKind;
namespace state = format::state;

// What there is of the section: a file that is cut short is packed too.
std::span<char> bytes_of(std::string& journal, const format::Section& section) {
  if (section.offset > journal.size() || section.record_size == 0) return {};
  const std::span<char> rest = std::span(journal).subspan(section.offset);
  return section.capacity > rest.size() / section.record_size ? rest
                                                              : rest.first(section.capacity * section.record_size);
}

// Visits every slot, since one that is not committed may hold text as well.
template <class Record, class Mask>
void mask_records(std::string& journal, const format::Header& header, Mask mask) {
  const format::Section& section = header.sections[static_cast<size_t>(Record::kSection)];
  const std::span<char> bytes = bytes_of(journal, section);
  for (size_t at = 0; at < bytes.size(); at += section.record_size) {
    const size_t size = std::min({sizeof(Record), size_t{section.record_size}, bytes.size() - at});
    Record record{};
    std::memcpy(&record, &bytes[at], size);
    mask(record);
    std::memcpy(&bytes[at], &record, size);
  }
}

// A row's strings stand for fields of that size. An annotation's value follows its key.
void mask_fields(Json& row, size_t field_size) {
  std::string previous;
  for (Json& column : row) {
    if (!column.is_string()) continue;
    const std::string text = column.get<std::string>();
    std::string field = text;
    field.resize(std::max(text.size(), field_size));
    mask_field(field, previous);
    column = field.substr(0, text.size());
    previous = text;
  }
}

}  // namespace

std::string masked_journal(std::string journal) {
  format::Header header{};
  std::memcpy(&header, journal.data(), std::min(sizeof header, journal.size()));
  const std::span<char> texts = bytes_of(journal, header.sections[static_cast<size_t>(SectionKind::kText)]);
  // Where the table of sections is damaged, the texts may be anywhere.
  mask_text_section(texts.empty() ? std::span(journal).subspan(std::min(sizeof header, journal.size())) : texts);
  mask_records<format::Annotation>(journal, header, [](format::Annotation& note) {
    mask_field(note.value, padded(note.key));
    mask_field(note.key);
  });
  mask_records<format::Incident>(journal, header, [](format::Incident& it) { mask_field(it.thread_name); });
  mask_records<format::ThreadStack>(journal, header, [](format::ThreadStack& it) { mask_field(it.name); });
  return journal;
}

std::string masked_state_record(const std::string& record) {
  // No record is deeper than a row in its section, and copying a hostile one would overflow the stack.
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= 3; };
  const Json original = Json::parse(record, shallow, false);
  if (!original.is_object()) return masked(record);
  Json changed = original;
  for (const auto& [key, rows] : changed.items()) {
    for (Json& row : rows) {
      if (key == state::key(SectionKind::kText) && row.is_string()) row = masked(row.get<std::string>());
      if (key == state::key(SectionKind::kAnnotations)) mask_fields(row, sizeof(format::Annotation::value));
      if (key == state::key(SectionKind::kIncidents)) mask_fields(row, sizeof(format::Incident::thread_name));
    }
  }
  if (changed == original) return record;
  changed.erase("sum");
  std::string body = changed.dump(-1, ' ', false, Json::error_handler_t::replace);
  body.pop_back();
  return fmt::format("{}{}{:0{}x}{}\n", body, state::kSumKey, state::sum(body), state::kSumDigits, state::kClosing);
}

}  // namespace ncclguard::dossier
