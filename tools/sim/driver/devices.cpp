// What the simulated GPUs say about themselves.
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "common/settings.h"
#include "driver/api.h"
#include "driver/memory.h"

namespace sim {
namespace {

constexpr int kFirstBus = 0x19;

// A GPU's index is the last byte of its UUID.
int index_named(const std::string& name) {
  int index = -1;
  if (name.starts_with("GPU-")) return std::stoi(name.substr(name.size() - 2), nullptr, 16);
  return std::istringstream(name) >> index ? index : -1;
}

// The machine's GPUs that this process sees, in its own order.
const std::vector<int>& visible_devices() {
  static const auto* visible = [] {
    auto* devices = new std::vector<int>;
    const long installed = setting("CUDASIM_DEVICES", 1);
    const char* selection = std::getenv("CUDA_VISIBLE_DEVICES");
    for (int index = 0; !selection && index < installed; ++index) devices->push_back(index);
    std::istringstream list(selection ? selection : "");
    for (std::string name; std::getline(list, name, ',');) {
      const int index = index_named(name);
      if (index < 0 || index >= installed) break;
      devices->push_back(index);
    }
    return devices;
  }();
  return *visible;
}

int physical_index(CUdevice device) {
  require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE);
  return visible_devices()[device];
}

}  // namespace

int device_count() { return static_cast<int>(visible_devices().size()); }

void api::device_get_count(int* count) { *count = device_count(); }

void api::device_get(CUdevice* device, int ordinal) {
  physical_index(ordinal);
  *device = ordinal;
}

void api::device_name(char* name, int size, CUdevice device) {
  physical_index(device);
  std::snprintf(name, size, "Simulated GPU");
}

void api::device_uuid(CUuuid* uuid, CUdevice device) {
  *uuid = {"\x51\x3d simulated"};
  uuid->bytes[sizeof uuid->bytes - 1] = static_cast<char>(physical_index(device));
}

void api::device_bus_id(char* text, int size, CUdevice device) {
  std::snprintf(text, size, "0000:%02X:00.0", kFirstBus + physical_index(device));
}

void api::device_total_memory(size_t* bytes, CUdevice device) {
  physical_index(device);
  *bytes = memory::capacity();
}

void api::device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  constexpr auto kMpsEnabled = static_cast<CUdevice_attribute>(133);
  require(attribute != kMpsEnabled || setting("CUDASIM_DRIVER_VERSION", INT32_MAX) >= 12030);
  const std::pair<CUdevice_attribute, int> attributes[] = {
      {kMpsEnabled, static_cast<int>(setting("CUDASIM_MPS", 0))},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, static_cast<int>(setting("CUDASIM_COMPUTE_MAJOR", 9))},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, static_cast<int>(setting("CUDASIM_COMPUTE_MODE", 0))},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, kFirstBus + physical_index(device)},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, UINT16_MAX},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, UINT16_MAX},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 2'000'000},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 1},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
  };
  *value = 0;
  for (auto [known, answer] : attributes) {
    if (known == attribute) *value = answer;
  }
}

}  // namespace sim
