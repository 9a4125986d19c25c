// A journal is one little-endian file: a Header, then the sections that it lists.
//
// A record's first field is its commit mark. The writer zeroes it, fills the record and sets it last, so a record
// whose mark is 0 is absent. Fields that change after the commit are single aligned words.
//
// Within a version, sections and enum values may be added and records may grow at their end. A reader takes each
// record's size from the header, reads missing fields as 0 and skips the sections that it does not know.
#pragma once

#include <cstdint>

namespace ncclguard::format {

inline constexpr uint64_t kMagic = 0x4452'4155'474c'434e;  // "NCLGUARD"
inline constexpr uint32_t kVersion = 1;
inline constexpr const char* kJournalFile = "journal";

// CLOCK_MONOTONIC of the writer's host. Process::wall_offset_ns turns it into wall time.
using Nanos = uint64_t;

// Offset into the text section of a uint32 length followed by that many bytes; 0 is no text.
// The bytes come from the job and need not be UTF-8.
using Text = uint32_t;

// A ring holds record `seq` (from 1) at index (seq - 1) % capacity. A table's order means nothing, unless its record
// says so.
enum class SectionKind : uint32_t {
  kUnused,
  kProcess,        // one Process
  kText,           // bytes
  kFrames,         // table of Frame
  kModules,        // table of Module
  kFacts,          // ring of Fact
  kIncidents,      // table of Incident
  kThreads,        // table of Thread
  kThreadStacks,   // ring of ThreadStack
  kContexts,       // table of Context
  kStreams,        // table of Stream
  kLaunches,       // ring of Launch
  kMemory,         // ring of Memory
  kGraphs,         // table of Graph
  kGraphNodes,     // table of GraphNode
  kCommunicators,  // table of Communicator
  kCollectives,    // ring of Collective
  kCoverage,       // one Coverage
  kAnnotations,    // table of Annotation
  kExceptions,     // ring of Exception
  kCudaErrors,     // ring of CudaError
  kOutOfMemory,    // ring of one OutOfMemory
  kFirstNan,       // ring of one FirstNan
  kGpuFaults,      // ring of GpuFault
  kPace,           // one Pace
  kSteps,          // table of Step
  kHostGaps,       // table of HostGap
};
inline constexpr uint32_t kMaxSections = 31;
constexpr uint64_t bit(SectionKind section) { return uint64_t{1} << static_cast<unsigned>(section); }

struct Section {
  SectionKind kind;
  uint32_t record_size;
  uint64_t offset;
  uint64_t capacity;  // in records; a power of two for a ring
  uint64_t claimed;   // ring: the newest seq. Table: no index at or above it is in use. May exceed the capacity.
  uint64_t padding[4];
};

struct Header {
  uint64_t magic;  // the commit mark of the file
  uint32_t version;
  uint32_t header_size;
  uint64_t file_size;
  uint64_t padding[5];
  Section sections[kMaxSections];  // indexed by SectionKind
};
static_assert(sizeof(Section) == 64 && sizeof(Header) == 2048);

}  // namespace ncclguard::format
