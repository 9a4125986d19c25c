#include "journal/snapshot.h"

#include <algorithm>
#include <bit>

#include "journal/folder.h"
#include "journal/journal.h"
#include "journal/mapping.h"
#include "safe/arena.h"
#include "safe/racy.h"

namespace ncclguard::journal {
namespace {

using Word = uint32_t;  // every record is a whole number of these, and its mark begins with one

constexpr uint64_t kAlignment = 8;
constexpr size_t kBufferBytes = 16 << 10;
constexpr int kDeepestCut = 8;

// Each cut halves the rings.
uint64_t most_records(const SectionPlan& plan, int cut) {
  const uint64_t tail = std::min(plan.tail, plan.capacity);
  if (cut == kDeepestCut) return tail;
  return plan.ring ? std::max(tail, plan.capacity >> cut) : plan.capacity;
}

uint64_t bytes_after(int cut) {
  uint64_t bytes = sizeof(format::Header);
  for (const SectionPlan& plan : kPlan) {
    const uint64_t claimed = safe::load(g_header->sections[static_cast<size_t>(plan.kind)].claimed);
    const uint64_t records = std::min(claimed, most_records(plan, cut));
    bytes += (plan.ring ? std::bit_ceil(records) : records) * plan.record_size;
  }
  return bytes;
}

int least_cut(Extent extent) { return extent == Extent::kTail ? kDeepestCut : 0; }

class Output {
 public:
  Output(const safe::Fd& file, std::span<char> buffer) : file_(file), buffer_(buffer) {}

  uint64_t position() const { return written_ + used_; }

  // Zeroed room for the next bytes.
  char* room(size_t bytes) {
    if (used_ + bytes > buffer_.size()) flush();
    char* start = buffer_.data() + std::exchange(used_, used_ + bytes);
    return static_cast<char*>(std::memset(start, 0, bytes));
  }

  void put(std::string_view bytes) {
    flush();
    write(bytes);
  }

  bool flush() {
    write({buffer_.data(), std::exchange(used_, 0)});
    return good_;
  }

 private:
  void write(std::string_view bytes) {
    good_ = good_ && safe::write_at(file_, bytes, written_);
    written_ += bytes.size();
  }

  const safe::Fd& file_;
  std::span<char> buffer_;
  size_t used_ = 0;
  uint64_t written_ = 0;
  bool good_ = true;
};

template <class Unit>
void copy_units(char* to, const char* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(Unit)) {
    const Unit unit = safe::load(*reinterpret_cast<const Unit*>(from + at));
    std::memcpy(to + at, &unit, sizeof unit);
  }
}

// In units as wide as any field that changes after the commit.
void copy_record(char* to, const char* from, const SectionPlan& plan) {
  const auto copy = plan.record_size % sizeof(uint64_t) == 0 ? copy_units<uint64_t> : copy_units<Word>;
  safe::racy([&] { copy(to, from, plan.record_size); });  // a commit meanwhile changes the mark
  const Word mark = safe::load(*reinterpret_cast<const Word*>(from));
  if (plan.capacity > 1 && std::memcmp(to, &mark, sizeof mark) != 0) std::memset(to, 0, plan.record_size);
}

void copy_ring(Output& out, const char* slots, const SectionPlan& plan, const format::Section& copy) {
  for (uint64_t index = 0; index < copy.capacity; ++index) {
    char* to = out.room(plan.record_size);
    if (index >= copy.claimed) continue;
    const uint64_t seq = copy.claimed - (copy.claimed - 1 - index) % copy.capacity;
    copy_record(to, slots + (seq - 1) % plan.capacity * plan.record_size, plan);
    if (std::memcmp(to, &seq, sizeof seq) != 0) std::memset(to, 0, plan.record_size);
  }
}

void flag_process(format::Process& copy, Extent extent) {
  if (extent == Extent::kTail) copy.flags |= format::kCompacted;
  if (copy.ending == format::Ending::kNone || copy.ending == format::Ending::kExiting) copy.flags |= format::kSnapshot;
}

format::Section copy_section(Output& out, const SectionPlan& plan, Extent extent, int cut) {
  const format::Section& live = g_header->sections[static_cast<size_t>(plan.kind)];
  const char* slots = reinterpret_cast<const char*>(g_header) + live.offset;
  const uint64_t claimed = safe::load(live.claimed);
  const uint64_t most = most_records(plan, cut);
  out.room((kAlignment - out.position() % kAlignment) % kAlignment);
  format::Section copy{plan.kind, plan.record_size, out.position(), std::min(claimed, most), most == 0 ? 0 : claimed};

  if (plan.ring) {
    copy.capacity = std::bit_ceil(copy.capacity);
    copy_ring(out, slots, plan, copy);
  } else if (plan.kind == format::SectionKind::kText) {
    out.put({slots, copy.capacity});
  } else {
    for (uint64_t index = 0; index < copy.capacity; ++index) {
      char* to = out.room(plan.record_size);
      copy_record(to, slots + index * plan.record_size, plan);
      if (plan.kind == format::SectionKind::kProcess) flag_process(*reinterpret_cast<format::Process*>(to), extent);
    }
  }
  return copy;
}

}  // namespace

uint64_t copy_bytes(Extent extent) { return bytes_after(least_cut(extent)); }

bool save_copy(const safe::Fd& folder, Extent extent, uint64_t most_bytes) {
  int cut = least_cut(extent);
  while (cut < kDeepestCut && bytes_after(cut) > most_bytes) ++cut;
  Replacement replacement(folder, format::kJournalFile);
  const safe::Arena<char> buffer(kBufferBytes);  // the stack may be a small one
  if (!replacement.file() || buffer.slots().empty()) return false;
  format::Header header{format::kMagic, format::kVersion, sizeof header};
  Output out(replacement.file(), buffer.slots());
  out.room(sizeof header);
  for (const SectionPlan& plan : kPlan)
    header.sections[static_cast<size_t>(plan.kind)] = copy_section(out, plan, extent, cut);
  header.file_size = out.position();
  return out.flush() &&
         safe::write_at(replacement.file(), {reinterpret_cast<const char*>(&header), sizeof header}, 0) &&
         replacement.commit();
}

}  // namespace ncclguard::journal
