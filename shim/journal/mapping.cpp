#include "journal/mapping.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "journal/journal.h"
#include "ncclguard/trim.h"

namespace ncclguard::journal {
namespace {

constexpr uint64_t kCacheLine = 64;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

constexpr format::Header lay_out() {
  format::Header header{format::kMagic, format::kVersion, sizeof(format::Header), sizeof(format::Header)};
  for (const SectionPlan& plan : kPlan) {
    format::Section& section = header.sections[static_cast<size_t>(plan.kind)];
    section = {plan.kind, plan.record_size, header.file_size, plan.capacity};
    if (plan.capacity == 1) section.claimed = 1;
    if (plan.kind == format::SectionKind::kText) section.claimed = sizeof(uint32_t);  // offset 0 means no text
    header.file_size += (plan.capacity * plan.record_size + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
  return header;
}

constexpr format::Header kEmpty = lay_out();
static_assert(kEmpty.file_size <= 16 << 20);

format::Header* make_empty() {
  void* memory = mmap(nullptr, kEmpty.file_size, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  return static_cast<format::Header*>(std::memcpy(memory, &kEmpty, sizeof kEmpty));
}

// One step, so that a thread in the middle of a record never meets a hole.
bool take_place(void* memory) {
  // UCX, which most MPIs load, replaces mremap() with a version that knows no fixed address.
  return syscall(SYS_mremap, memory, kEmpty.file_size, kEmpty.file_size, MREMAP_MAYMOVE | MREMAP_FIXED, g_header) != -1;
}

uint64_t used_bytes(const SectionPlan& plan) {
  const uint64_t claimed = safe::load(g_header->sections[static_cast<size_t>(plan.kind)].claimed);
  return std::min(claimed, plan.capacity) * plan.record_size;
}

}  // namespace

bool map_memory() {
  g_header = make_empty();
  return g_header != nullptr;
}

bool move_to_file(const safe::Fd& file) {
  const auto* bytes = reinterpret_cast<const char*>(g_header);
  for (const format::Section& section : g_header->sections) {
    const std::string_view used(bytes + section.offset, section.claimed * section.record_size);
    if (!safe::write_at(file, used, section.offset)) return false;
  }
  if (!safe::write_at(file, {bytes, sizeof kEmpty}, 0)) return false;
  void* mapped = mmap(nullptr, kEmpty.file_size, kReadWrite, MAP_SHARED, file.get(), 0);
  return mapped != MAP_FAILED && take_place(mapped);
}

uint64_t journal_bytes() { return kEmpty.file_size; }

void punch_unused_room(const safe::Fd& file) {
  constexpr uint64_t kMargin = 16 << 10;  // other threads go on writing
  for (const SectionPlan& plan : kPlan) {
    const uint64_t start = kEmpty.sections[static_cast<size_t>(plan.kind)].offset;
    const uint64_t from = start + used_bytes(plan) + kMargin;
    const uint64_t to = start + plan.capacity * plan.record_size;
    if (from < to) trim::punch_hole(file.get(), from, to);
  }
}

// Memory takes the place of each range first, since a write to a hole in a full disk would raise SIGBUS.
void release_unused_room(const safe::Fd& file) {
  constexpr uint64_t kStep = 64 << 10;  // whole pages on every processor; other threads go on writing in the first
  for (const SectionPlan& plan : kPlan) {
    const uint64_t start = kEmpty.sections[static_cast<size_t>(plan.kind)].offset;
    const uint64_t from = ((start + used_bytes(plan)) / kStep + 2) * kStep;
    const uint64_t to = (start + plan.capacity * plan.record_size) / kStep * kStep;
    if (from < to && mmap(reinterpret_cast<char*>(g_header) + from, to - from, kReadWrite,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      trim::punch_hole(file.get(), from, to);
    }
  }
}

void detach() {
  if (format::Header* memory = make_empty()) take_place(memory);
}

void detach_and_seal() {
  format::Header* memory = make_empty();
  if (memory == nullptr) return;
  for (const SectionPlan& plan : kPlan) {
    if (plan.ring || plan.kind == format::SectionKind::kIncidents) continue;
    const uint64_t left = plan.kind == format::SectionKind::kText ? kIncidentReserve : 0;
    memory->sections[static_cast<size_t>(plan.kind)].claimed = plan.capacity - left;
  }
  take_place(memory);
}

bool holds_address(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(g_header) < kEmpty.file_size;
}

}  // namespace ncclguard::journal
