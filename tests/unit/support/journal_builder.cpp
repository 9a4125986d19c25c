#include "support/journal_builder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "dossier/journal.h"

namespace ncclguard::testing {
namespace {

using format::SectionKind;

constexpr int64_t kBootedAt = 1'700'000'000 * dossier::kSecond;
constexpr uint32_t kFirstPid = 1000;

template <class Record>
std::string_view raw(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

bool is_ring(SectionKind kind) {
  return kind == SectionKind::kFacts || kind == SectionKind::kThreadStacks || kind == SectionKind::kLaunches ||
         kind == SectionKind::kMemory || kind == SectionKind::kCollectives ||
         (kind > SectionKind::kAnnotations && kind < SectionKind::kPace);
}

}  // namespace

JournalBuilder::JournalBuilder(int rank, int world_size) {
  sections_[SectionKind::kText] = {.record_size = 1, .bytes = std::vector<char>(sizeof(uint64_t))};
  self = {.pid = kFirstPid + static_cast<uint32_t>(rank + 1),
          .parent_pid = kFirstPid - 1,
          .start_ticks = 1,
          .wall_offset_ns = kBootedAt,
          .started = dossier::kSecond,
          .alive = dossier::kSecond,
          .rank = rank,
          .world_size = world_size,
          .local_rank = -1,
          .restart_count = -1,
          .node = text("node-" + std::to_string(std::max(rank, 0))),
          .oom_kills_at_start = -1,
          .oom_kills = -1};
}

format::Text JournalBuilder::text(std::string_view bytes) {
  if (const auto known = known_texts_.find(bytes); known != known_texts_.end()) return known->second;
  std::vector<char>& section = sections_[SectionKind::kText].bytes;
  const auto reference = static_cast<format::Text>(section.size());
  const auto length = static_cast<uint32_t>(bytes.size());
  for (const std::string_view part : {raw(length), bytes}) section.insert(section.end(), part.begin(), part.end());
  return known_texts_.emplace(bytes, reference).first->second;
}

format::Site JournalBuilder::site(std::string_view file, int line, std::string_view function, format::Site caller) {
  add(format::Frame{format::FrameKind::kPython, caller, text(file), text(function), static_cast<uint64_t>(line)});
  return static_cast<format::Site>(sections_[SectionKind::kFrames].bytes.size() / sizeof(format::Frame));
}

void JournalBuilder::fact(std::string_view key, std::string_view value, format::Nanos time) {
  add(format::Fact{.time = time, .key = text(key), .value = text(value)});
}

uint64_t JournalBuilder::lay_out(const std::function<void(uint64_t, std::string_view)>& put) const {
  format::Header header{.magic = format::kMagic, .version = format::kVersion, .header_size = sizeof header};
  uint64_t end = sizeof header;
  const auto place = [&](SectionKind kind, uint32_t record_size, uint64_t capacity, uint64_t claimed) {
    header.sections[static_cast<size_t>(kind)] = {kind, record_size, end, capacity, claimed};
    return std::exchange(end, end + (capacity * record_size + 7) / 8 * 8);
  };
  put(place(SectionKind::kProcess, sizeof self, 1, 1), raw(self));
  put(place(SectionKind::kCoverage, sizeof coverage, 1, 1), raw(coverage));
  for (const auto& [kind, section] : sections_) {
    if (section.bytes.empty()) continue;
    const std::string_view bytes(section.bytes.data(), section.bytes.size());
    const uint64_t count = bytes.size() / section.record_size;
    const uint64_t capacity = section.capacity != 0 ? section.capacity : std::bit_ceil(count);
    if (!is_ring(kind)) {
      put(place(kind, section.record_size, capacity, count), bytes.substr(0, capacity * section.record_size));
      continue;
    }
    const auto seq_at = [bytes, record_size = section.record_size](uint64_t index) {
      uint64_t seq = 0;
      std::memcpy(&seq, &bytes[index * record_size], sizeof seq);
      return seq;
    };
    const uint64_t offset = place(kind, section.record_size, capacity, seq_at(count - 1));
    for (uint64_t index = count - std::min(count, capacity); index < count; ++index) {
      put(offset + (seq_at(index) - 1) % capacity * section.record_size,
          bytes.substr(index * section.record_size, section.record_size));
    }
  }
  header.file_size = end;
  put(0, raw(header));
  return end;
}

std::string JournalBuilder::bytes() const {
  std::string file;
  const uint64_t size = lay_out([&](uint64_t offset, std::string_view piece) {
    file.resize(std::max(file.size(), offset + piece.size()));
    file.replace(offset, piece.size(), piece);
  });
  file.resize(size);
  return file;
}

void JournalBuilder::write(const std::string& folder) const {
  std::filesystem::create_directories(folder);
  const std::string path = folder + "/" + format::kJournalFile;
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  uint64_t position = 0;
  const uint64_t size = lay_out([&](uint64_t offset, std::string_view piece) {
    if (offset != position) file.seekp(static_cast<std::streamoff>(offset));
    file << piece;
    position = offset + piece.size();
  });
  file.close();
  std::filesystem::resize_file(path, size);
}

dossier::Process JournalBuilder::load() const {
  std::string file = bytes();
  offer_as_seed(file);
  return dossier::load_journal(dossier::memory_bytes(std::move(file)), format::kJournalFile);
}

void offer_as_seed(std::string_view bytes) {
  if (const char* path = std::getenv("FUZZ_SEEDS")) std::ofstream(path, std::ios::binary | std::ios::app) << bytes;
}

}  // namespace ncclguard::testing
