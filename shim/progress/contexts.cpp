#include "progress/contexts.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "health/facts.h"
#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "loader/no_cancellation.h"
#include "options/options.h"
#include "safe/writer.h"

extern "C" const char ncclguard_marker_image[];

namespace ncclguard::progress {
namespace {

using loader::driver;

constexpr const char* kMark = "ncclguard_mark";
constexpr const char* kMarkEnd = "ncclguard_mark_end";

std::array<Context*, kMaxContexts> g_contexts;
std::atomic<size_t> g_count{0};
std::mutex g_setting_up;
uint32_t g_last_id = 0;

size_t stream_slots() { return journal::slots<format::Stream>().size(); }
size_t graph_bytes() { return (journal::slots<format::Graph>().size() + 1) * sizeof(GraphWords); }

CUcontext active_primary(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  CUcontext handle = nullptr;
  if (driver().cuDevicePrimaryCtxGetState(device, &flags, &active) != CUDA_SUCCESS || active == 0) return nullptr;
  if (driver().cuDevicePrimaryCtxRetain(&handle, device) != CUDA_SUCCESS) return nullptr;
  driver().cuDevicePrimaryCtxRelease(device);
  return handle;
}

bool single_connection() {
  const char* connections = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return connections != nullptr && std::strtol(connections, nullptr, 10) == 1;
}

// A driver before CUDA 12.3 does not say. It joins an MPS daemon whose control pipe it finds.
bool is_mps_client(CUdevice device) {
  constexpr auto kMpsEnabled = static_cast<CUdevice_attribute>(133);
  int enabled = 0;
  if (driver().cuDeviceGetAttribute(&enabled, kMpsEnabled, device) == CUDA_SUCCESS) return enabled != 0;
  const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
  safe::Buffer<PATH_MAX> pipe;
  pipe << (folder != nullptr ? folder : "/tmp/nvidia-mps") << "/control";
  return access(pipe.c_str(), F_OK) == 0;
}

format::Text device_text(CUresult (*query)(char*, int, CUdevice), CUdevice device) {
  std::array<char, 128> text{};
  return query(text.data(), text.size() - 1, device) == CUDA_SUCCESS ? journal::intern(text.data()) : 0;
}

format::Context describe(CUdevice device) {
  format::Context record{.id = ++g_last_id, .flags = single_connection() ? format::kSingleConnection : 0};
  if (is_mps_client(device)) record.flags |= format::kMpsClient;
  record.device = device;
  int major = 0;
  int minor = 0;
  driver().cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  driver().cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  record.compute_capability = major * 10 + minor;
  CUuuid uuid{};
  driver().cuDeviceGetUuid(&uuid, device);
  std::memcpy(record.uuid, uuid.bytes, sizeof record.uuid);
  record.name = device_text(driver().cuDeviceGetName, device);
  record.pci = device_text(driver().cuDeviceGetPCIBusId, device);
  driver().cuDriverGetVersion(&record.driver_version);
  return record;
}

// The slot whose set-up failed, else a new one, else that of the oldest destroyed context.
Context* free_slot() {
  if (g_count != 0 && all_contexts().back()->id() == 0) return all_contexts().back();
  std::unique_ptr<Context> fresh;
  if (g_count < kMaxContexts && loader::if_memory_allows([&] { fresh.reset(new Context); })) {
    if (auto* record = journal::claim<format::Context>()) {
      Context* context = fresh.release();
      context->index = g_count;
      context->record = record;
      g_contexts[context->index] = context;
      g_count.store(context->index + 1, std::memory_order_release);
      return context;
    }
  }
  Context* oldest = nullptr;
  for (Context* context : all_contexts()) {
    if (context->handle == nullptr && (oldest == nullptr || context->id() < oldest->id())) oldest = context;
  }
  if (oldest == nullptr && g_count == kMaxContexts) journal::note_overflow(format::Context::kSection);
  return oldest;
}

void prepare_marks(Context& context) {
  context.graph_counters = 0;
  context.stream_writes = false;
  context.mark_module = load_kernels(ncclguard_marker_image, {{kMark, &context.mark}, {kMarkEnd, &context.mark_end}});
  const format::TagMode mode = options::get().tags;
  if (mode == format::TagMode::kCollective) return;
  if (context.marks.pin(stream_slots() * sizeof(uint64_t) + graph_bytes())) {
    // With one connection, a stream write behind a running kernel holds up every other stream.
    context.stream_writes = mode == format::TagMode::kExact || !context.single_connection();
    if (context.mark_module != nullptr) context.graph_counters = allocate_zeroed(graph_bytes(), context.own_stream);
    if (context.graph_counters != 0) return;
  }
  options::warn("could not set up progress markers on the GPU; a fault inside a graph will name the whole graph");
}

// Of the current context, whether NCCLGUARD_AUTOPSY or the job asked for it.
bool dumps_core_at_a_fault() {
  bool enabled = false;
  size_t bytes = sizeof enabled;
  return driver().core_dump_setting != nullptr &&
         driver().core_dump_setting(CU_COREDUMP_ENABLE_ON_EXCEPTION, &enabled, &bytes) == CUDA_SUCCESS && enabled;
}

Context* set_up(CUcontext handle) {
  const loader::NoCancellation no_cancellation;
  const std::lock_guard lock(g_setting_up);
  if (Context* known = known_context(handle)) return known;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(handle);
  CUdevice device = 0;
  CUstream own_stream = nullptr;
  if (driver().cuCtxGetDevice(&device) != CUDA_SUCCESS) return nullptr;
  Context* context = free_slot();
  if (context == nullptr || driver().cuStreamCreate(&own_stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) {
    return nullptr;
  }

  journal::commit(*context->record, describe(device), &format::Context::id);
  if (driver().simulated) safe::set_bits(journal::process().flags, format::kSimulated);
  context->primary = active_primary(device) == handle;
  context->own_stream = own_stream;
  context->own_word = allocate_zeroed(sizeof(uint32_t), own_stream);
  context->default_stream = nullptr;
  context->overflow_stream = nullptr;
  context->tags.forget();
  context->abandoned = false;
  context->fault_recorded = 0;
  context->job_noticed = false;
  prepare_marks(*context);
  // If a core dump begins while NVML starts, NVML's thread can keep one of the driver's locks, and the dump hangs.
  if (dumps_core_at_a_fault()) health::await_gpu_facts();
  context->handle.store(handle, std::memory_order_release);
  return context;
}

}  // namespace

GraphWords* Context::graph_words(size_t graph_slot) const {
  return reinterpret_cast<GraphWords*>(stream_mark(stream_slots())) + graph_slot;
}

GraphWords* Context::spare_graph_words() const { return graph_words(journal::slots<format::Graph>().size()); }

fault::OwnKernels Context::own_kernels() const { return {mark_module, {{{mark, kMark}, {mark_end, kMarkEnd}}}}; }

std::span<Context* const> all_contexts() { return {g_contexts.data(), g_count.load(std::memory_order_acquire)}; }

[[gnu::hot]] Context* known_context(CUcontext handle) {
  if (handle == nullptr) return nullptr;
  for (Context* context : all_contexts()) {
    if (context->handle.load(std::memory_order_acquire) == handle) return context;
  }
  return nullptr;
}

Context* known_primary_context(CUdevice device) {
  for (Context* context : all_contexts()) {
    if (context->handle != nullptr && context->primary && context->record->device == device) return context;
  }
  return nullptr;
}

Context* context_of(CUcontext handle) {
  Context* known = known_context(handle);
  return known != nullptr || handle == nullptr ? known : set_up(handle);
}

Context* current_context() {
  CUcontext handle = nullptr;
  driver().cuCtxGetCurrent(&handle);
  return context_of(handle);
}

Context* primary_context(CUdevice device) { return context_of(active_primary(device)); }

}  // namespace ncclguard::progress
