// What stands in for a compiled kernel, and what the simulated GPU offers it while it runs on the host.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace sim {

struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool holds(uintptr_t address, size_t bytes) const {
    return address >= begin && address < end && bytes <= end - address;
  }
};

struct FailedAssertion {
  const char* condition;
  const char* file;
  unsigned line;
  const char* function;
  uint3 block;
  uint3 thread;
};

struct BadAccess {
  uintptr_t address = 0;
  bool observed = false;  // the fault came from an access
  bool write = false;
};

// One run of one operation.
class Execution {
 public:
  // The GPU's pages around an address, or an empty range. Valid while `mapping_version` stays the same.
  virtual Range mapping(uintptr_t address) = 0;
  virtual uint64_t mapping_version() = 0;
  // Faults with an illegal address unless every byte is mapped.
  virtual bool access(const void* address, size_t bytes, bool write) = 0;
  // Once the context is frozen an operation must return soon, and it never counts as finished.
  virtual bool frozen() = 0;
  virtual void fault(int code, BadAccess access = {}) = 0;
  // What the GPU's timer reads under CUDASIM_KERNEL_NS, or 0.
  virtual uint64_t counted_time() = 0;
  virtual void print(const FailedAssertion& assertion) = 0;
  virtual void release_dependent() = 0;
  virtual void await_predecessor() = 0;

 protected:
  ~Execution() = default;
};

struct KernelImage;

struct KernelCall {
  const KernelImage* image;
  dim3 grid;
  dim3 block;
  unsigned shared_bytes;
  std::vector<std::byte> arguments;

  template <class T>
  T argument(size_t index) const;
};

struct Parameter {
  size_t offset;
  size_t bytes;
};

template <class... Types>
std::vector<Parameter> parameters_of() {
  std::vector<Parameter> parameters;
  [[maybe_unused]] size_t end = 0;
  ((end = (end + alignof(Types) - 1) / alignof(Types) * alignof(Types), parameters.push_back({end, sizeof(Types)}),
    end += sizeof(Types)),
   ...);
  return parameters;
}

// Passed to the driver where a real program passes a fat binary. It lives as long as the process.
struct KernelImage {
  const void* host_function;
  std::string name;  // if empty, the symbol at host_function
  std::vector<Parameter> parameters;
  void (*run)(const KernelCall&, Execution&);
};

template <class T>
T KernelCall::argument(size_t index) const {
  alignas(T) std::byte value[sizeof(T)];
  std::memcpy(value, arguments.data() + image->parameters[index].offset, sizeof(T));
  return *reinterpret_cast<T*>(value);
}

// The runtime defines this for programs, and the driver for the kernels that are built into it.
extern "C" void sim_register_kernel(KernelImage* image);

}  // namespace sim
