// Reserving addresses and mapping physical memory into them. Physical memory is a file in memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "driver/api.h"
#include "driver/memory.h"

namespace sim {
namespace {

struct Physical {
  size_t bytes;
  std::shared_ptr<void> charged;
  CUmemAllocationProp properties;
  int file = memfd_create("simulated GPU memory", MFD_CLOEXEC);
  int handles = 1;
  ~Physical() { close(file); }
};
using Physicals = Handles<CUmemGenericAllocationHandle, Physical>;

struct FabricHandle {
  pid_t owner;
  int file;
};

void require_whole_pages(size_t bytes) { require(bytes > 0 && bytes % memory::kPageBytes == 0); }

std::vector<memory::Allocation*> mappings_in(CUdeviceptr address, size_t bytes) {
  std::vector<memory::Allocation*> mappings;
  for (const CUdeviceptr end = address + bytes; address < end; address += mappings.back()->bytes) {
    memory::Allocation* mapping = memory::find(address);
    require(mapping && mapping->kind == memory::Kind::kMapped && mapping->address == address &&
            mapping->bytes <= end - address);
    mappings.push_back(mapping);
  }
  return mappings;
}

}  // namespace

void api::granularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  *bytes = memory::kPageBytes;
}

void api::address_reserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  require_whole_pages(bytes);
  *address = memory::reserve(bytes);
}

void api::address_free(CUdeviceptr address, size_t bytes) {
  require_whole_pages(bytes);
  require(!memory::find(address));
  memory::unreserve(address, bytes);
}

void api::physical_create(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                          unsigned long long) {
  require_whole_pages(bytes);
  auto physical = make_object<Physical>(bytes, memory::charge(properties->location.id, bytes), *properties);
  require(ftruncate(physical->file, static_cast<off_t>(bytes)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  *handle = Physicals::table().add(physical);
}

void api::physical_release(CUmemGenericAllocationHandle handle) {
  if (--Physicals::table().at(handle)->handles == 0) Physicals::table().remove(handle);
}

void api::physical_retain(CUmemGenericAllocationHandle* handle, void* address) {
  const memory::Allocation* mapping = memory::find(reinterpret_cast<uintptr_t>(address));
  require(mapping && mapping->kind == memory::Kind::kMapped);
  const auto physical = std::static_pointer_cast<Physical>(mapping->backing);
  ++physical->handles;
  *handle = Physicals::table().add(physical);
}

void api::physical_properties(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  *properties = Physicals::table().at(handle)->properties;
}

void api::physical_export(void* out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                          unsigned long long) {
  const auto physical = Physicals::table().at(handle);
  require((physical->properties.requestedHandleTypes & type) != 0);
  if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    *static_cast<int*>(out) = fcntl(physical->file, F_DUPFD_CLOEXEC, 0);
  } else {
    const FabricHandle fabric{getpid(), physical->file};
    std::memcpy(out, &fabric, sizeof fabric);
  }
}

void api::physical_import(CUmemGenericAllocationHandle* handle, void* shared, CUmemAllocationHandleType type) {
  FabricHandle from{getpid(), static_cast<int>(reinterpret_cast<intptr_t>(shared))};
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) std::memcpy(&from, shared, sizeof from);
  const std::string path = "/proc/" + std::to_string(from.owner) + "/fd/" + std::to_string(from.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  require(file >= 0);
  const auto bytes = static_cast<size_t>(lseek(file, 0, SEEK_END));
  *handle = Physicals::table().add(make_object<Physical>(bytes, nullptr, CUmemAllocationProp{}, file));
}

void api::map(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
              unsigned long long) {
  auto physical = Physicals::table().at(handle);
  require(address && offset == 0 && bytes == physical->bytes && !memory::find(address));
  const void* mapped =
      mmap(reinterpret_cast<void*>(address), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, physical->file, 0);
  require(mapped != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  memory::add({address, bytes, memory::Kind::kMapped, nullptr, false, physical});
}

// Unlike cuMemFree, this does not wait for the work that uses the memory.
void api::unmap(CUdeviceptr address, size_t bytes) {
  for (const memory::Allocation* mapping : mappings_in(address, bytes)) memory::release(mapping->address);
  memory::discard(address, bytes);
}

void api::set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  require(count > 0);
  for (memory::Allocation* mapping : mappings_in(address, bytes)) {
    mapping->accessible = access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
  }
}

}  // namespace sim
