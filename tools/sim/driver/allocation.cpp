// Allocating device memory and pinning host memory.

#include <cstdio>
#include <fstream>

#include "driver/api.h"
#include "driver/capture.h"
#include "driver/memory.h"

namespace sim {
namespace {

using memory::Allocation;
using memory::Kind;

Context& allocating_context() {
  Context& context = usable_context();
  check_safe_for_captures();
  return context;
}

const Allocation& starting_at(uintptr_t address) {
  const Allocation* allocation = memory::find(address);
  require(allocation && allocation->address == address && allocation->kind != Kind::kMapped);
  return *allocation;
}

// A shared mapping of a file on a block device cannot be pinned. Memory-backed files have device major 0.
bool can_pin(uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Range range;
    char sharing = 0;
    unsigned device_major = 0;
    std::sscanf(line.c_str(), "%lx-%lx %*3c%c %*x %x", &range.begin, &range.end, &sharing, &device_major);
    if (range.holds(address, 1)) return sharing != 's' || device_major == 0;
  }
  return false;
}

template <class T>
void answer(void* out, T value) {
  std::memcpy(out, &value, sizeof value);
}

}  // namespace

void api::allocate(CUdeviceptr* address, size_t bytes) {
  *address = memory::allocate(allocating_context(), bytes, Kind::kPlain);
}

void api::allocate_managed(CUdeviceptr* address, size_t bytes, unsigned) {
  *address = memory::allocate(allocating_context(), bytes, Kind::kManaged);
}

void api::deallocate(CUdeviceptr address) {
  allocating_context();
  if (!address) return;
  const Allocation& allocation = starting_at(address);
  require(!allocation.on_host());
  if (allocation.kind != Kind::kPooled) wait_until_idle(*allocation.context);
  memory::release(address);
}

void api::allocate_async(CUdeviceptr* address, size_t bytes, CUstream handle) {
  StreamPtr stream = usable_stream(handle);
  *address = memory::allocate(*stream->context, bytes, Kind::kPooled);
  if (stream->capture) submit(stream, {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC});
}

void api::deallocate_async(CUdeviceptr address, CUstream handle) {
  StreamPtr stream = usable_stream(handle);
  require(!starting_at(address).on_host());
  if (stream->capture)
    return submit(stream, {.type = CU_GRAPH_NODE_TYPE_MEM_FREE});  // every replay uses the same address
  submit(stream, {[address](Execution&) {
           std::lock_guard lock(driver_lock());
           memory::release(address);
         }});
}

void api::memory_info(size_t* free, size_t* total) {
  *free = memory::available(usable_context().device);
  *total = memory::capacity();
}

void api::address_range(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  current_context();
  const Allocation* allocation = memory::find(address);
  require(allocation, CUDA_ERROR_NOT_FOUND);
  if (base) *base = allocation->address;
  if (bytes) *bytes = allocation->bytes;
}

void api::pointer_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Allocation* allocation = memory::find(address);
  require(allocation);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer(out, static_cast<void*>(allocation->context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer(out, allocation->on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer(out, address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer<int>(out, allocation->kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(out, allocation->context ? allocation->context->device : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer(out, allocation->address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer(out, allocation->bytes);
    default:
      throw CUDA_ERROR_NOT_SUPPORTED;
  }
}

void api::host_allocate(void** pointer, size_t bytes, unsigned) {
  *pointer = reinterpret_cast<void*>(memory::allocate(allocating_context(), bytes, Kind::kHostAllocated));
}

void api::host_register(void* pointer, size_t bytes, unsigned) {
  Context& context = allocating_context();
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  require(!memory::find(address), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  require(bytes > 0 && can_pin(address));
  memory::add({address, bytes, Kind::kHostRegistered, &context});
}

void api::host_device_pointer(CUdeviceptr* address, void* pointer, unsigned) {
  const Allocation* allocation = memory::find(reinterpret_cast<uintptr_t>(pointer));
  require(allocation && allocation->on_host());
  *address = reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace sim
