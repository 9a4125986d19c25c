// The job's CUDA contexts, each with what the shim keeps inside it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <span>

#include "fault/kernel_code.h"
#include "ncclguard/format.h"
#include "progress/device_support.h"
#include "progress/marker.h"
#include "progress/tag_pool.h"
#include "safe/atomics.h"

namespace ncclguard::progress {

struct Stream;

inline constexpr size_t kMaxContexts = 64;

// Never freed: once its context is destroyed it may serve another, under a new id. What each launch reads lies on one
// page, and on other cache lines than what each poll writes.
struct Context {
  std::atomic<CUcontext> handle{nullptr};  // null once destroyed
  size_t index = 0;
  format::Context* record = nullptr;
  bool primary = false;

  std::atomic<Stream*> default_stream{nullptr};
  std::atomic<bool> abandoned{false};  // it faulted, or stopped answering: nothing more is added to it
  CUstream own_stream = nullptr;
  CUdeviceptr own_word = 0;  // starts at 0; work on `own_stream` tells kernels through it how far it has got

  PinnedMemory marks;  // a word per stream slot, then GraphWords per graph slot
  std::atomic<bool> stream_writes{false};
  CUmodule mark_module = nullptr;
  CUfunction mark = nullptr;
  CUfunction mark_end = nullptr;
  CUdeviceptr graph_counters = 0;  // GraphWords per graph slot; 0 where graphs get no marks

  alignas(64) std::mutex polling;  // held during each poll
  std::atomic<int> pauses{0};
  std::atomic<format::Nanos> querying_since{0};  // while the poller is inside the driver
  std::atomic<uint32_t> fault_recorded{0};
  std::atomic<bool> job_noticed{false};
  std::atomic<Stream*> overflow_stream{nullptr};

  alignas(64) TagPool tags;

  [[nodiscard]] uint32_t id() const { return safe::load(record->id); }
  [[nodiscard]] bool single_connection() const { return (safe::load(record->flags) & format::kSingleConnection) != 0; }
  [[nodiscard]] uint64_t* stream_mark(size_t stream_slot) const { return marks.host<uint64_t>() + stream_slot; }
  [[nodiscard]] GraphWords* graph_words(size_t graph_slot) const;
  [[nodiscard]] GraphWords* spare_graph_words() const;  // which nothing reads
  [[nodiscard]] fault::OwnKernels own_kernels() const;
};

// Sets a context up when it is first seen. Null for a null handle, and when the table or the heap is full.
Context* context_of(CUcontext handle);
Context* current_context();
Context* primary_context(CUdevice device);  // only if it is active: the shim never creates one

Context* known_context(CUcontext handle);
Context* known_primary_context(CUdevice device);

std::span<Context* const> all_contexts();

}  // namespace ncclguard::progress
