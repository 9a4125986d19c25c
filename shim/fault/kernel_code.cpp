#include "fault/kernel_code.h"

#include <algorithm>

#include "fault/cubin.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::fault {
namespace {

constexpr size_t kSearchedBytes = 512;  // of each of the driver's objects
constexpr uint64_t kCodeAlignment = 128;
constexpr uint64_t kFarthestSibling = 64 << 20;  // between two kernels that were loaded together

// 0 where it cannot be read.
template <class T>
T field(uint64_t object, size_t offset) {
  T value{};
  return object != 0 && safe::read_memory(&value, reinterpret_cast<const void*>(object + offset), sizeof value) ? value
                                                                                                                : 0;
}

uint64_t address_of(const void* object) { return reinterpret_cast<uint64_t>(object); }

// A module leads to its image through at most one other object.
std::optional<Cubin> find_cubin(uint64_t object, std::string_view kernel, int steps = 2) {
  for (size_t offset = 0; offset < kSearchedBytes; offset += sizeof(uint64_t)) {
    const auto next = field<uint64_t>(object, offset);
    if (next == 0 || !safe::is_host_memory(next)) continue;
    std::optional<Cubin> cubin = Cubin::at(next);
    if (!cubin && steps > 1) cubin = find_cubin(next, kernel, steps - 1);
    if (cubin && cubin->function(kernel)) return cubin;
  }
  return std::nullopt;
}

// Offsets within a CUfunction.
struct Layout {
  size_t module;
  size_t start;
  size_t size;
};

// The offsets at which both functions hold a T, and `fits` takes the pair.
template <class T, class Fits>
std::vector<size_t> offsets_where(const OwnKernels& own, Fits fits) {
  std::vector<size_t> offsets;
  for (size_t offset = 0; offset < kSearchedBytes; offset += sizeof(T)) {
    const T first = field<T>(address_of(own.kernels[0].function), offset);
    const T second = field<T>(address_of(own.kernels[1].function), offset);
    if (first != 0 && second != 0 && fits(first, second)) offsets.push_back(offset);
  }
  return offsets;
}

std::optional<Layout> find_layout(const OwnKernels& own) {
  const std::optional<Cubin> cubin = find_cubin(address_of(own.module), own.kernels[0].name);
  if (!cubin) return std::nullopt;
  const uint64_t first_size = cubin->function(own.kernels[0].name).value_or(Elf64_Sym{}).st_size;
  const uint64_t second_size = cubin->function(own.kernels[1].name).value_or(Elf64_Sym{}).st_size;
  const auto modules = offsets_where<uint64_t>(
      own, [&](uint64_t first, uint64_t second) { return first == address_of(own.module) && second == first; });
  const auto sizes = offsets_where<uint32_t>(
      own, [&](uint32_t first, uint32_t second) { return first == first_size && second == second_size; });
  const auto starts = offsets_where<uint64_t>(own, [&](uint64_t first, uint64_t second) {
    const uint64_t apart = first < second ? second - first : first - second;
    return (first | second) % kCodeAlignment == 0 && std::min(first, second) > UINT32_MAX &&
           apart >= (first < second ? first_size : second_size) && apart <= kFarthestSibling &&
           !safe::is_host_memory(first) && !safe::is_host_memory(second);
  });
  if (modules.empty() || sizes.empty() || starts.size() != 1) return std::nullopt;
  return Layout{modules[0], starts[0], sizes[0]};
}

}  // namespace

std::optional<Instruction> find_instruction(const OwnKernels& own, std::span<const LoadedKernel> kernels,
                                            uint64_t lowest, uint64_t highest) {
  const std::optional<Layout> layout = find_layout(own);
  if (!layout) return std::nullopt;
  for (const LoadedKernel& kernel : kernels) {
    const uint64_t function = address_of(kernel.function);
    const auto start = field<uint64_t>(function, layout->start);
    if (start == 0 || start > lowest || highest - start >= field<uint32_t>(function, layout->size)) continue;
    Instruction found{kernel.name, static_cast<uint32_t>(lowest - start)};
    const std::string_view name = journal::text(kernel.name);
    if (const auto cubin = find_cubin(field<uint64_t>(function, layout->module), name)) {
      found.source = cubin->line_of(cubin->function(name).value_or(Elf64_Sym{}), found.offset);
    }
    return found;
  }
  return std::nullopt;
}

}  // namespace ncclguard::fault
