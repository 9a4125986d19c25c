// Recording and tagging one operation that the job gives a stream.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>

#include "progress/graph_sources.h"
#include "progress/streams.h"

namespace ncclguard::progress {

// Where work for a stream handle goes: onto a stream, into a graph, or somewhere that the shim does not follow.
struct Target {
  CUstream handle = nullptr;  // explicit
  Context* context = nullptr;
  Stream* stream = nullptr;
  std::shared_ptr<GraphSource> capture;
  bool capturing = false;
};

// `context` is null where nothing may be added: the handle is bad, the capture is broken, or the context has faulted.
Target locate(CUstream handle, bool per_thread);

// While set, this thread's operations belong to that group of collectives.
inline thread_local uint64_t t_collective = 0;

// Made before the driver gets the operation, and finished with the driver's answer. No lock is held in between.
// Left unfinished, because the driver's call threw or was cancelled, it counts as refused.
class Submission {
 public:
  // The caller fills in the launch's kind, name, site, flags and details.
  Submission(const Target& target, format::Launch& launch);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() {
    if (!finished_) abandon();
  }

  Position finish(CUresult result);

 private:
  void abandon();
  Position finish_unusual(CUresult result);
  Position leave_stream(bool wants_tag);
  void add_stream_write(uint64_t ordinal);
  void tag(uint64_t ordinal);
  void add_flag(uint16_t flag);

  const Target& target_;
  format::Launch& launch_;
  Stream* stream_ = nullptr;  // the target's, or the overflow stream
  bool finished_ = false;
};

}  // namespace ncclguard::progress
