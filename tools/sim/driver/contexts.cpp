// Contexts and each thread's stack of them. A primary context keeps its handle across a reset.
#include <map>

#include "common/settings.h"
#include "driver/api.h"
#include "driver/capture.h"
#include "driver/memory.h"

namespace sim {
namespace {

// No destructor, so that it still works in exit handlers.
struct ContextStack {
  static constexpr size_t kCapacity = 64;
  Context* entries[kCapacity];
  size_t depth;
};
thread_local ContextStack stack;

CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

Context& live(Context* context) {
  require(context, CUDA_ERROR_INVALID_CONTEXT);
  require(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

Context& given_or_current(CUcontext handle) {
  return handle ? live(reinterpret_cast<Context*>(handle)) : current_context();
}

Context& primary_of(CUdevice device) {
  static auto& primaries = *new std::map<CUdevice, Context>;
  require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE);
  return primaries[device];
}

void activate(Context& context, CUdevice device) {
  static unsigned long long last_id = 0;
  context.device = device;
  context.id = ++last_id;
  context.active = true;
  context.legacy = make_stream(context, CU_STREAM_DEFAULT);
}

void deactivate(Context& context) {
  if (!context.active) return;
  context.active = false;
  discard_work(context);
  destroy_streams(context);
  destroy_events(context);
  unload_kernels(context);
  memory::release_all_of(context);
}

}  // namespace

Context& current_context() { return live(stack.depth ? stack.entries[stack.depth - 1] : nullptr); }

Context& usable_context() {
  Context& context = current_context();
  check_health(context);
  return context;
}

void api::primary_retain(CUcontext* handle, CUdevice device) {
  Context& context = primary_of(device);
  context.primary = true;
  if (!context.active) activate(context, device);
  ++context.retained;
  *handle = handle_of(&context);
}

void api::primary_release(CUdevice device) {
  Context& context = primary_of(device);
  require(context.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.retained == 0) deactivate(context);
}

void api::primary_reset(CUdevice device) { deactivate(primary_of(device)); }

void api::primary_state(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = primary_of(device).active;
}

void api::context_create_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  context_create(handle, nullptr, flags, device);
}

void api::context_create(CUcontext* handle, CUctxCreateParams*, unsigned, CUdevice device) {
  static auto& created = *new std::deque<Context>;
  primary_of(device);
  activate(created.emplace_back(), device);
  *handle = handle_of(&created.back());
  context_push(*handle);
}

void api::context_destroy(CUcontext handle) {
  Context& context = live(reinterpret_cast<Context*>(handle));
  require(!context.primary, CUDA_ERROR_INVALID_CONTEXT);
  deactivate(context);
  if (stack.depth && stack.entries[stack.depth - 1] == &context) --stack.depth;
}

void api::context_get_current(CUcontext* handle) {
  *handle = stack.depth ? handle_of(stack.entries[stack.depth - 1]) : nullptr;
}

void api::context_set_current(CUcontext handle) {
  if (stack.depth) --stack.depth;
  if (handle) context_push(handle);
}

void api::context_push(CUcontext handle) {
  require(handle && stack.depth < ContextStack::kCapacity);
  stack.entries[stack.depth++] = reinterpret_cast<Context*>(handle);
}

void api::context_pop(CUcontext* handle) {
  require(stack.depth, CUDA_ERROR_INVALID_CONTEXT);
  if (handle) context_get_current(handle);
  --stack.depth;
}

void api::context_id(CUcontext handle, unsigned long long* id) { *id = given_or_current(handle).id; }
void api::context_device(CUdevice* device, CUcontext handle) { *device = given_or_current(handle).device; }
void api::context_device_v1(CUdevice* device) { context_device(device, nullptr); }
void api::context_synchronize_v1() { context_synchronize(nullptr); }

void api::context_synchronize(CUcontext handle) {
  Context& context = given_or_current(handle);
  check_not_capturing(context);
  wait_until_idle(context);
}

// It only answers; no dump is ever written.
void api::core_dump_setting(CUcoredumpSettings wanted, void* value, size_t* bytes) {
  given_or_current(nullptr);
  require(wanted == CU_COREDUMP_ENABLE_ON_EXCEPTION && *bytes == sizeof(bool), CUDA_ERROR_INVALID_VALUE);
  *static_cast<bool*>(value) = setting("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", 0) != 0;
}

}  // namespace sim
