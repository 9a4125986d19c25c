// Streams, their order against the legacy stream, stream memory operations and host functions.
#include <map>
#include <span>

#include "driver/api.h"
#include "driver/capture.h"
#include "driver/memory.h"

namespace sim {
namespace {

using Streams = Handles<CUstream, Stream>;
constexpr auto kValuePollPeriod = std::chrono::microseconds(200);

// A stream that is older than its context's legacy stream dates from before a reset.
StreamPtr per_thread_stream(Context& context) {
  thread_local std::map<const Context*, StreamPtr> streams;
  StreamPtr& stream = streams[&context];
  if (!stream || stream->id < context.legacy->id) stream = make_stream(context, CU_STREAM_DEFAULT);
  return stream;
}

void order_against_legacy(const StreamPtr& stream, Operation& operation) {
  Context& context = *stream->context;
  if (stream == context.legacy) {
    for (const StreamPtr& other : context.busy) {
      if (other != stream && other->blocking()) operation.after.push_back(end_of(other));
    }
  } else if (stream->blocking() && !context.legacy->queue.empty()) {
    operation.after.push_back(end_of(context.legacy));
  }
}

// The end of what a query or a wait on this stream covers.
StreamPosition observed_end(CUstream handle) {
  StreamPtr stream = usable_stream(handle);
  check_not_capturing(*stream);
  check_safe_for_captures();
  if (stream == stream->context->legacy) submit(stream, {});
  return end_of(stream);
}

template <class Word>
void write_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  StreamPtr stream = usable_stream(handle);
  require(flags == CU_STREAM_WRITE_VALUE_DEFAULT && address % sizeof(Word) == 0 && memory::find(address));
  auto* word = reinterpret_cast<Word*>(address);
  submit(stream, {[=](Execution& execution) {
           if (execution.access(word, sizeof(Word), true)) __atomic_store_n(word, value, __ATOMIC_RELEASE);
         }});
}

template <class Word>
void wait_for_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  StreamPtr stream = usable_stream(handle);
  require(memory::find(address));
  require(flags == CU_STREAM_WAIT_VALUE_GEQ || flags == CU_STREAM_WAIT_VALUE_EQ, CUDA_ERROR_NOT_SUPPORTED);
  auto* word = reinterpret_cast<Word*>(address);
  submit(stream, {[=](Execution& execution) {
           while (!execution.frozen() && execution.access(word, sizeof *word, false)) {
             const auto ahead = static_cast<std::make_signed_t<Word>>(__atomic_load_n(word, __ATOMIC_ACQUIRE) - value);
             if (ahead == 0 || (ahead > 0 && flags == CU_STREAM_WAIT_VALUE_GEQ)) return;
             std::this_thread::sleep_for(kValuePollPeriod);
           }
         }});
}

}  // namespace

thread_local bool per_thread_default;

StreamPtr make_stream(Context& context, unsigned flags, int priority) {
  static unsigned long long last_id = 0;
  return StreamPtr(new Stream{&context, flags, priority, ++last_id});
}

StreamPtr find_stream(CUstream handle) {
  if (!handle) handle = per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY) return current_context().legacy;
  if (handle == CU_STREAM_PER_THREAD) return per_thread_stream(current_context());
  return Streams::table().at(handle);
}

StreamPtr usable_stream(CUstream handle) {
  StreamPtr stream = find_stream(handle);
  check_health(*stream->context);
  check_legacy_use(*stream);
  return stream;
}

void submit(const StreamPtr& stream, Operation operation) {
  if (stream->capture) return capture_operation(*stream, std::move(operation));
  if (operation.work) wait_for_room(stream);
  order_against_legacy(stream, operation);
  enqueue(stream, std::move(operation));
}

void destroy_streams(Context& context) { Streams::table().remove_all_of(context); }

void api::stream_create(CUstream* handle, unsigned flags) { stream_create_with_priority(handle, flags, 0); }

void api::stream_create_with_priority(CUstream* handle, unsigned flags, int priority) {
  *handle = Streams::table().add(make_stream(usable_context(), flags, priority));
}

void api::priority_range(int* least, int* greatest) {
  constexpr int kGreatest = -5;
  usable_context();
  if (least) *least = 0;
  if (greatest) *greatest = kGreatest;
}

void api::stream_destroy(CUstream handle) {
  check_health(*Streams::table().at(handle)->context);
  Streams::table().remove(handle);
}

void api::stream_query(CUstream handle) { not_ready = !observed_end(handle).reached(); }

void api::stream_synchronize(CUstream handle) {
  const StreamPosition end = observed_end(handle);
  wait_until(*end.stream->context, [&] { return end.reached(); });
}

void api::stream_context_v1(CUstream handle, CUcontext* context) { stream_context(handle, context, nullptr); }

void api::stream_context(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  *context = reinterpret_cast<CUcontext>(find_stream(handle)->context);
  if (green) *green = nullptr;
}

void api::stream_flags(CUstream handle, unsigned* flags) {
  StreamPtr stream = find_stream(handle);
  check_not_capturing(*stream);
  *flags = stream->flags;
}

void api::stream_priority(CUstream handle, int* priority) {
  StreamPtr stream = find_stream(handle);
  check_not_capturing(*stream);
  *priority = stream->priority;
}

void api::stream_id(CUstream handle, unsigned long long* id) { *id = find_stream(handle)->id; }

void api::stream_write32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  write_value(handle, address, value, flags);
}

void api::stream_write64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  write_value(handle, address, value, flags);
}

void api::stream_wait32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  wait_for_value(handle, address, value, flags);
}

void api::stream_wait64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  wait_for_value(handle, address, value, flags);
}

void api::stream_batch(CUstream handle, unsigned count, CUstreamBatchMemOpParams* operations, unsigned) {
  for (const CUstreamBatchMemOpParams& each : std::span(operations, count)) {
    if (each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32) {
      wait_for_value(handle, each.waitValue.address, each.waitValue.value, each.waitValue.flags);
    } else {
      require(each.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32, CUDA_ERROR_NOT_SUPPORTED);
      write_value(handle, each.writeValue.address, each.writeValue.value, each.writeValue.flags);
    }
  }
}

void api::launch_host_function(CUstream handle, CUhostFn function, void* argument) {
  submit(usable_stream(handle), {[=](Execution&) { function(argument); }});
}

}  // namespace sim
