// The journal's memory, and the file behind it. Signal-safe.
#pragma once

#include <cstdint>

#include "ncclguard/format.h"
#include "safe/files.h"

namespace ncclguard::journal {

struct SectionPlan {
  format::SectionKind kind;
  uint32_t record_size;
  uint64_t capacity;
  bool ring;
  uint64_t tail;  // how many records a clean exit leaves
};

template <class Record>
constexpr SectionPlan ring(uint64_t capacity, uint64_t tail) {
  return {Record::kSection, sizeof(Record), capacity, true, tail};
}
template <class Record>
constexpr SectionPlan table(uint64_t capacity, uint64_t tail = UINT64_MAX) {
  return {Record::kSection, sizeof(Record), capacity, false, tail};
}

// The end of the text section, which only store_text may use.
inline constexpr size_t kIncidentReserve = 256 << 10;

// A record refers only to sections below its own, so that a copy made in this order has no dangling reference.
inline constexpr SectionPlan kPlan[] = {
    table<format::Process>(1),
    table<format::Coverage>(1),
    table<format::Incident>(256),
    ring<format::Exception>(64, 64),
    ring<format::CudaError>(64, 64),
    ring<format::OutOfMemory>(1, 1),
    ring<format::FirstNan>(1, 1),
    ring<format::GpuFault>(16, 16),
    table<format::Pace>(1),
    table<format::Step>(format::kStepStrides.size() * format::kStepsPerStride),
    table<format::HostGap>(4),
    table<format::Annotation>(64),
    ring<format::Fact>(1024, 1024),
    table<format::Thread>(1024),
    ring<format::ThreadStack>(4096, 256),
    table<format::Stream>(2048),
    ring<format::Launch>(32768, 256),
    ring<format::Collective>(16384, 2048),
    ring<format::Memory>(4096, 64),
    table<format::GraphNode>(131072, 0),
    table<format::Graph>(12288, 0),
    table<format::Communicator>(4096),
    table<format::Context>(64),
    table<format::Frame>(65536),
    table<format::Module>(2048),
    {format::SectionKind::kText, 1, 3 << 20, false, UINT64_MAX},
};

// Makes an empty journal in memory. Its address never changes.
bool map_memory();

// Moves the journal into an empty file that has every block reserved. No other thread may be using it yet.
bool move_to_file(const safe::Fd& file);

// The size of that file.
uint64_t journal_bytes();

// Gives back most of the file's unused blocks, and leaves it mapped. They must be reserved again if recording goes on.
void punch_unused_room(const safe::Fd& file);

// Gives back most of the file's unused room. What is recorded there from now on is in memory alone.
void release_unused_room(const safe::Fd& file);

// Leaves the file as it is and goes on with an empty journal in memory.
void detach();

// The same for a shim that goes on working. Its references into the old journal must not come to mean something else,
// so the new one has room only in its rings and for incidents.
void detach_and_seal();

bool holds_address(const void* address);

}  // namespace ncclguard::journal
