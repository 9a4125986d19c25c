#include "dossier/state_record.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "dossier/masking.h"

namespace ncclguard::dossier {
namespace {

using Json = nlohmann::json;
namespace state = format::state;

constexpr uint64_t kNanosPerMicro = 1000;
constexpr int kHex = 16;

uint64_t whole(const Json& value) {
  if (value.is_null()) return 0;
  if (!value.is_number_integer()) throw Unreadable("a state record has a value that should be a number");
  return value.get<uint64_t>();
}

std::string_view string(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  if (!value.is_null()) throw Unreadable("a state record has a value that should be a string");
  return {};
}

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

class Row {
 public:
  Row(const Json& columns, format::Nanos now) : columns_(columns), now_(now) {
    if (!columns.is_array()) throw Unreadable("a state record has a row that is not an array");
  }

  template <class Field>
  void number(Field& field) {
    field = static_cast<Field>(whole(next()));
  }
  void text(format::Text& field) { number(field); }
  void site(format::Site& field) { number(field); }

  void bits(uint64_t& field) {
    const std::string_view digits = string(next());
    std::from_chars(digits.data(), digits.data() + digits.size(), field, kHex);
  }

  void time(format::Nanos& field) {
    const uint64_t age = whole(next());
    field = age == 0 ? 0 : std::max<uint64_t>(now_ - std::min(age - 1, now_ / kNanosPerMicro) * kNanosPerMicro, 1);
  }

  template <size_t kSize>
  void name(char (&field)[kSize]) {
    string(next()).copy(field, kSize);
  }

  template <size_t kSize>
  void uuid(uint8_t (&field)[kSize]) {
    const std::string_view digits = string(next());
    for (size_t index = 0; index < std::min(kSize, digits.size() / 2); ++index) {
      std::from_chars(&digits[2 * index], &digits[2 * index] + 2, field[index], kHex);
    }
  }

 private:
  const Json& next() {
    static const Json absent;
    return index_ < columns_.size() ? columns_[index_++] : absent;
  }

  const Json& columns_;
  format::Nanos now_;
  size_t index_ = 0;
};

template <class Record>
std::vector<Record> rows(const Json& record) {
  std::vector<Record> records;
  for (const Json& columns : member(record, state::key(Record::kSection))) {
    Row row(columns, whole(member(record, "time")));
    state::columns(row, records.emplace_back());
  }
  return records;
}

template <class Record>
std::vector<Record> ring(const Json& record) {
  std::vector<Record> records = rows<Record>(record);
  std::sort(records.begin(), records.end(), [](const Record& a, const Record& b) { return a.seq < b.seq; });
  return records;
}

Json parse(std::string_view text) {
  std::istringstream stream(std::string(text.substr(0, kLongestRecord)));
  Json record;
  try {
    stream >> record;
  } catch (const Json::exception&) {
    throw Unreadable("a state record is cut short or is not JSON");
  }
  const uint64_t version = whole(member(record, "state"));
  if (version == 0) throw Unreadable("not a state record");
  if (version != format::kVersion) {
    throw Unreadable(
        fmt::format("state record format {}, and this ncclguard reads format {}", version, format::kVersion));
  }
  return record;
}

void hold_frontiers(const History& history, Process& process) {
  for (format::Stream& stream : process.streams) {
    const auto frontier = std::find_if(history.launches.begin(), history.launches.end(), [&](const format::Launch& it) {
      return it.stream == stream.id && it.ordinal > std::max(stream.finished, stream.marked);
    });
    if (frontier != history.launches.end()) stream.held = *frontier;
  }
}

}  // namespace

Process load_state_record(std::string_view text, std::string path) {
  const Json record = parse(text);
  const std::vector<format::Process> selves = rows<format::Process>(record);
  if (selves.empty() || selves.front().pid == 0) throw Unreadable("a state record names no process");
  Process process;
  process.origin = Origin::kStateRecord;
  process.path = std::move(path);
  process.current = false;
  process.self = selves.front();
  process.self.wall_offset_ns = static_cast<int64_t>(whole(member(record, "wall_offset_ns")));
  process.self.started = whole(member(record, "started"));
  process.self.alive = std::max(process.self.alive, whole(member(record, "time")));
  format::Text reference = 0;
  for (const Json& each : member(record, "texts")) process.texts.emplace(++reference, masked(string(each)));
  for (const format::Coverage& coverage : rows<format::Coverage>(record)) process.coverage = coverage;
  // An older record does not say what was cut.
  if (member(record, record.contains("streams_cut") ? "streams_cut" : "cut") == true)
    process.coverage.overflowed |= bit(format::SectionKind::kLaunches);
  process.incidents = rows<format::Incident>(record);
  process.contexts = rows<format::Context>(record);
  process.streams = rows<format::Stream>(record);
  process.threads = rows<format::Thread>(record);
  process.communicators = rows<format::Communicator>(record);
  process.collectives = ring<format::Collective>(record);
  process.exceptions = ring<format::Exception>(record);
  process.cuda_errors = ring<format::CudaError>(record);
  process.gpu_faults = ring<format::GpuFault>(record);
  for (const auto& memory : rows<format::OutOfMemory>(record)) process.out_of_memory = memory;
  for (const format::Pace& pace : rows<format::Pace>(record)) process.pace = pace;
  process.steps = rows<format::Step>(record);
  process.host_gaps = rows<format::HostGap>(record);
  for (const format::Fact& fact : rows<format::Fact>(record)) {
    process.facts.push_back({std::string(process.text(fact.key)), std::string(process.text(fact.value)), fact.time});
  }
  for (const format::Annotation& note : rows<format::Annotation>(record)) {
    process.annotations.push_back({std::string(padded(note.key)), std::string(padded(note.value)), note.time});
  }
  History history{.launches = ring<format::Launch>(record),
                  .collectives = process.collectives,
                  .memory = ring<format::Memory>(record),
                  .thread_stacks = ring<format::ThreadStack>(record),
                  .frames = rows<format::Frame>(record),
                  .modules = rows<format::Module>(record)};
  process.take_main_thread(history.thread_stacks);
  process.take_newest_launch(history.launches);
  hold_frontiers(history, process);
  process.forget_history();
  process.read_history = [history = std::move(history)] { return history; };
  process.put_in_order();
  return process;
}

}  // namespace ncclguard::dossier
