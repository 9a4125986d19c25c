// The state record: a journal's decisive records as one line of JSON. docs/format.md describes the whole.
//
// Each record is a row, an array whose columns are listed here for the writer and the reader alike. `row` has
//   number(field)  an integer or an enum
//   bits(field)    a 64-bit value, as a string of hex digits
//   time(field)    0 for none, else 1 + the microseconds by which it precedes the record's "time"
//   text(field)    0 for none, else 1 + an index into "texts"
//   site(field)    a Site whose frame is 1 + an index into "frames"
//   name(field)    a character field, as a string
//   uuid(field)    16 bytes, as a string of hex digits
// A column that a row lacks reads as 0, and columns may be added at the end.
#pragma once

#include <cstddef>
#include <string_view>

#include "ncclguard/format.h"

namespace ncclguard::format::state {

inline constexpr std::string_view kLinePrefix = "ncclguard: ";
inline constexpr std::string_view kOpening = "{\"state\":";
inline constexpr size_t kLongestLine = 4000;  // prefix and newline included, so that one write to a pipe is atomic
inline constexpr size_t kLongestFile = 9000;  // the record in a file also has what `ncclguard status` needs

template <class Row, class... Fields>
void numbers(Row& row, Fields&... fields) {
  (row.number(fields), ...);
}

template <class Row>
void columns(Row& row, Process& it) {
  numbers(row, it.pid, it.parent_pid, it.start_ticks, it.ending, it.status, it.rank, it.world_size, it.local_rank,
          it.restart_count, it.flags, it.tags, it.canary, it.resident_bytes, it.memory_limit_bytes,
          it.oom_kills_at_start, it.oom_kills);
  for (Nanos* time : {&it.started, &it.alive, &it.ended}) row.time(*time);
  for (Text* text : {&it.job, &it.node, &it.boot_id, &it.program, &it.shim_version}) row.text(*text);
  for (Nanos* time : {&it.asked_to_end, &it.signaled}) row.time(*time);
  numbers(row, it.signal, it.rounds_after_signal, it.signal_sender);
  for (Text* text : {&it.runs, &it.ancestors, &it.dismissed}) row.text(*text);
  row.time(it.unlisted_dismissal);
  row.number(it.stall_ms);
}

template <class Row>
void columns(Row& row, Coverage& it) {
  numbers(row, it.kernels, it.replayed_kernels, it.replays, it.untagged, it.unseen_nccl_kernels, it.collectives,
          it.overflowed);
}

template <class Row>
void columns(Row& row, Incident& it) {
  numbers(row, it.seq, it.kind, it.flags, it.repeats, it.code, it.tid, it.context, it.stream, it.ordinal, it.collective,
          it.communicator, it.cuda_code);
  row.time(it.time);
  row.name(it.thread_name);
  for (Text* text : {&it.call, &it.message, &it.cuda_call}) row.text(*text);
  row.site(it.site);
  if (it.kind == IncidentKind::kAbort) row.number(it.polled_ms_ago);
  if (it.kind != IncidentKind::kBreach) return;
  numbers(row, it.breach.kind, it.breach.buffer, it.breach.offset, it.breach.bytes, it.breach.available);
  row.bits(it.breach.address);
}

template <class Row>
void columns(Row& row, Context& it) {
  numbers(row, it.id, it.flags, it.device, it.driver_version, it.error);
  row.time(it.error_time);
  row.time(it.blind);
  row.uuid(it.uuid);
  row.text(it.name);
  row.text(it.pci);
  numbers(row, it.clock_mhz, it.max_clock_mhz, it.throttling, it.temperature);
}

template <class Row>
void columns(Row& row, Stream& it) {
  numbers(row, it.id, it.context, it.flags, it.submitted, it.tagged, it.finished, it.marked);
  row.time(it.polled);
  row.time(it.moved);
}

template <class Row>
void columns(Row& row, Launch& it) {
  numbers(row, it.seq, it.stream, it.ordinal, it.kind, it.flags, it.collective);
  row.time(it.time);
  row.text(it.name);
  row.site(it.site);
  if (it.kind == LaunchKind::kWait) numbers(row, it.wait.stream, it.wait.ordinal);
  if (it.kind == LaunchKind::kGraph) numbers(row, it.replay.graph, it.replay.number);
  if (it.kind == LaunchKind::kExternalWait) {
    row.bits(it.awaited.address);
    row.bits(it.awaited.value);
  }
  if (it.kind != LaunchKind::kKernel) return;
  for (auto& blocks : it.kernel.grid) row.number(blocks);
  for (auto& threads : it.kernel.block) row.number(threads);
}

template <class Row>
void columns(Row& row, Communicator& it) {
  numbers(row, it.serial, it.state, it.rank, it.size, it.context, it.origin, it.flags, it.nccl_version, it.collectives);
  for (uint64_t* value : {&it.id, &it.parent, &it.hash}) row.bits(*value);
  row.time(it.created);
  row.time(it.ended);
}

template <class Row>
void columns(Row& row, Collective& it) {
  numbers(row, it.seq, it.group, it.communicator, it.number, it.operation, it.state, it.count, it.datatype,
          it.element_bytes, it.reduction, it.peer, it.stream, it.ordinal, it.flags, it.checks);
  row.bits(it.hash);
  row.bits(it.digest);
  row.time(it.time);
  row.time(it.checked);
  row.site(it.site);
}

template <class Row>
void columns(Row& row, Thread& it) {
  numbers(row, it.tid, it.communicator, it.collective);
  row.time(it.entered);
  row.text(it.call);
  row.site(it.site);
}

template <class Row>
void columns(Row& row, ThreadStack& it) {
  numbers(row, it.seq, it.tid, it.flags);
  row.time(it.time);
  row.text(it.wait);
  row.site(it.site);
  row.time(it.since);
}

template <class Row>
void columns(Row& row, Exception& it) {
  numbers(row, it.seq, it.flags, it.cause);
  row.time(it.time);
  row.text(it.type);
  row.text(it.message);
  row.site(it.site);
}

template <class Row>
void columns(Row& row, CudaError& it) {
  numbers(row, it.seq, it.work, it.code, it.flags, it.repeats, it.tid);
  row.time(it.time);
  for (Text* text : {&it.call, &it.kernel, &it.reason}) row.text(*text);
  row.site(it.site);
  for (auto& blocks : it.shape.grid) row.number(blocks);
  for (auto& threads : it.shape.block) row.number(threads);
  row.number(it.shape.shared_bytes);
}

template <class Row>
void columns(Row& row, OutOfMemory& it) {
  numbers(row, it.seq, it.work, it.bytes, it.free, it.total, it.held, it.flags, it.context, it.tid);
  row.time(it.time);
  row.site(it.site);
  for (Holder& holder : it.holders) {
    numbers(row, holder.bytes, holder.count);
    row.site(holder.site);
  }
}

template <class Row>
void columns(Row& row, Memory& it) {
  numbers(row, it.seq, it.event, it.code, it.bytes, it.in_nccl, it.tid);
  row.time(it.time);
  row.site(it.site);
}

template <class Row>
void columns(Row& row, GpuFault& it) {
  numbers(row, it.seq, it.context, it.address_kind, it.access, it.pc_offset, it.line, it.allocation_bytes);
  for (uint64_t* address : {&it.address, &it.allocation, &it.freed.address}) row.bits(*address);
  for (Text* text : {&it.kernel, &it.file}) row.text(*text);
  for (Site* site : {&it.allocated_at, &it.freed.allocated_at}) row.site(*site);
  if (it.freed.address != 0) columns(row, it.freed);
}

template <class Row>
void columns(Row& row, Pace& it) {
  numbers(row, it.steps, it.role, it.length);
  row.time(it.ended);
  for (uint32_t& link : it.links) row.number(link);
}

template <class Row>
void columns(Row& row, Step& it) {
  numbers(row, it.number, it.length, it.waited, it.idle, it.spare);
  row.time(it.ended);
}

template <class Row>
void columns(Row& row, HostGap& it) {
  row.number(it.length);
  row.site(it.after);
  row.site(it.before);
}

template <class Row>
void columns(Row& row, Fact& it) {
  row.time(it.time);
  row.text(it.key);
  row.text(it.value);
}

template <class Row>
void columns(Row& row, Annotation& it) {
  row.time(it.time);
  row.name(it.key);
  row.name(it.value);
}

// A Python site keeps one or two frames, and a native one a few of the program's own.
template <class Row>
void columns(Row& row, Frame& it) {
  numbers(row, it.kind, it.position);
  row.text(it.file);
  row.text(it.function);
  row.number(it.caller);
}

template <class Row>
void columns(Row& row, Module& it) {
  numbers(row, it.start, it.end, it.load_bias);
  row.text(it.path);
  row.text(it.build_id);
}

// The key under which a section's rows stand; empty for those that a state record never has.
constexpr std::string_view key(SectionKind section) {
  switch (section) {
    // clang-format off
    case SectionKind::kProcess: return "process";
    case SectionKind::kText: return "texts";
    case SectionKind::kFrames: return "frames";
    case SectionKind::kModules: return "modules";
    case SectionKind::kFacts: return "facts";
    case SectionKind::kIncidents: return "incidents";
    case SectionKind::kThreads: return "threads";
    case SectionKind::kThreadStacks: return "stacks";
    case SectionKind::kContexts: return "contexts";
    case SectionKind::kStreams: return "streams";
    case SectionKind::kLaunches: return "launches";
    case SectionKind::kMemory: return "memory";
    case SectionKind::kCommunicators: return "communicators";
    case SectionKind::kCollectives: return "collectives";
    case SectionKind::kCoverage: return "coverage";
    case SectionKind::kAnnotations: return "annotations";
    case SectionKind::kExceptions: return "exceptions";
    case SectionKind::kCudaErrors: return "cuda_errors";
    case SectionKind::kOutOfMemory: return "out_of_memory";
    case SectionKind::kGpuFaults: return "gpu_faults";
    case SectionKind::kPace: return "pace";
    case SectionKind::kSteps: return "steps";
    case SectionKind::kHostGaps: return "host_gaps";
    default: return "";
      // clang-format on
  }
}

}  // namespace ncclguard::format::state
