// The simulated driver's objects. One lock guards them all: entry points hold it, except while they wait.
// Nothing here is destroyed at exit, since the job's threads may still be calling.
#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "common/kernel.h"

namespace sim {

using Clock = std::chrono::steady_clock;
using Work = std::function<void(Execution&)>;

std::mutex& driver_lock();

// An entry point fails by throwing the CUresult.
inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

struct Stream;
struct Capture;
using StreamPtr = std::shared_ptr<Stream>;

// Reached when the stream has finished `count` operations.
struct StreamPosition {
  StreamPtr stream;
  uint64_t count = 0;
  bool reached() const;
};

struct KernelLaunch {
  CUfunction function;
  KernelCall call;
  int priority = 0;
};

struct Operation {
  Work work;  // empty for a mere wait
  bool programmatic = false;
  std::vector<StreamPosition> after;
  bool released_dependent = false;
  bool finished = false;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;  // as a graph's node
  std::shared_ptr<const KernelLaunch> kernel;
};

// What the GPU notes of a fault.
struct FaultRecord {
  int code;
  BadAccess access;
  uint64_t pc;
};

struct Context {
  CUdevice device = 0;
  unsigned long long id = 0;
  bool primary = false;
  int retained = 0;
  bool active = false;
  StreamPtr legacy;
  std::vector<StreamPtr> busy;
  std::vector<StreamPosition> gates;  // with a single connection, what every later operation waits for
  int running = 0;
  std::atomic<bool> frozen = false;
  CUresult error = CUDA_SUCCESS;
  Clock::time_point blocks_from;
  Clock::time_point sticky_from;
  std::optional<FaultRecord> fault_record;  // until the driver has fetched it
  uint64_t kernels_started = 0;
};

struct Stream {
  Context* context;
  unsigned flags;
  int priority;
  unsigned long long id;
  std::deque<Operation> queue;  // the unfinished operations; the first `started` of them have begun
  size_t started = 0;
  uint64_t finished = 0;
  std::shared_ptr<Capture> capture;
  std::vector<size_t> capture_tail;  // the nodes that the next captured one depends on

  uint64_t submitted() const { return finished + queue.size(); }
  bool blocking() const { return !(flags & CU_STREAM_NON_BLOCKING); }
};

inline bool StreamPosition::reached() const { return !stream || stream->finished >= count; }
inline StreamPosition end_of(const StreamPtr& stream) { return {stream, stream->submitted()}; }

// Like make_shared, which not every compiler can use on an aggregate.
template <class Object, class... Members>
std::shared_ptr<Object> make_object(Members&&... members) {
  return std::shared_ptr<Object>(new Object{std::forward<Members>(members)...});
}

// The live objects behind one type of handle. A handle is the object's address, so handles get reused.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(std::shared_ptr<Object> object) {
    auto handle = reinterpret_cast<Handle>(object.get());
    objects_[handle] = std::move(object);
    return handle;
  }
  std::shared_ptr<Object> at(Handle handle) const {
    auto found = objects_.find(handle);
    require(found != objects_.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }
  // The object may remove others as it ends.
  bool forget(Handle handle) { return !objects_.extract(handle).empty(); }
  void remove(Handle handle) { require(forget(handle), CUDA_ERROR_INVALID_HANDLE); }
  void remove_all_of(const Context& context) {
    std::erase_if(objects_, [&](const auto& entry) { return entry.second->context == &context; });
  }
  static Handles& table() {
    static auto* handles = new Handles;
    return *handles;
  }

 private:
  std::unordered_map<Handle, std::shared_ptr<Object>> objects_;
};

// contexts.cpp
int device_count();
Context& current_context();
Context& usable_context();  // the current one, after check_health

// scheduler.cpp
// After a fault this passes during the truthful window, then blocks, then throws the sticky error.
void check_health(Context& context);
bool any_operation_running();
void wait_for_room(const StreamPtr& stream);
void enqueue(const StreamPtr& stream, Operation operation);
void wait_until(Context& context, const std::function<bool()>& condition);
void wait_until_idle(Context& context);
void discard_work(Context& context);

// streams.cpp
extern thread_local bool per_thread_default;  // the running entry point is a _ptsz or _ptds one
StreamPtr make_stream(Context& context, unsigned flags, int priority = 0);
StreamPtr find_stream(CUstream handle);
StreamPtr usable_stream(CUstream handle);  // after check_health and check_legacy_use
// Captures the operation, or queues it in order with the legacy stream.
void submit(const StreamPtr& stream, Operation operation);
void destroy_streams(Context& context);

// events.cpp
void destroy_events(Context& context);

// kernels.cpp
void unload_kernels(Context& context);
Operation kernel_operation(CUfunction function, dim3 grid, dim3 block, unsigned shared_bytes, void** arguments,
                           void** extra, int priority);
bool is_built_in(const KernelLaunch& launch);
uint64_t code_address(const KernelLaunch& launch, Context& context);

// kernel_driver.cpp
void fetch_fault_record(const Context& context, const FaultRecord& record);

}  // namespace sim
