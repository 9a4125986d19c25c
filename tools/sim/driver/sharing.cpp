// Sharing a plain allocation with another process, which can only copy from it.
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <map>

#include "driver/api.h"
#include "driver/memory.h"

namespace sim {
namespace {

struct Exported {
  pid_t owner;
  uintptr_t address;
  size_t bytes;
  char label[24];  // for tests that look for leaks
};

// By the address at which this process opened it.
std::map<uintptr_t, Exported>& opened() {
  static auto* all = new std::map<uintptr_t, Exported>;
  return *all;
}

}  // namespace

void api::ipc_handle(CUipcMemHandle* handle, CUdeviceptr address) {
  usable_context();
  const memory::Allocation* allocation = memory::find(address);
  require(allocation && allocation->kind == memory::Kind::kPlain);
  prctl(PR_SET_PTRACER, getpid(), 0L, 0L, 0L);  // Yama would keep this process's children from reading it
  const Exported exported{getpid(), allocation->address, allocation->bytes, "simulated ipc handle"};
  *handle = {};
  std::memcpy(handle, &exported, sizeof exported);
}

void api::ipc_open(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  Exported exported{};
  std::memcpy(&exported, &handle, sizeof exported);
  require(exported.owner != getpid(), CUDA_ERROR_INVALID_CONTEXT);
  *address = memory::allocate(usable_context(), exported.bytes, memory::Kind::kOpened);
  opened()[*address] = exported;
}

void api::ipc_close(CUdeviceptr address) {
  require(opened().erase(address) != 0);
  memory::release(address);
}

void memory::refresh_opened(uintptr_t address, size_t bytes) {
  const Allocation* allocation = find(address);
  if (!allocation || allocation->kind != Kind::kOpened) return;
  const Exported& exported = opened().at(allocation->address);
  const iovec here{reinterpret_cast<void*>(address), bytes};
  const iovec there{reinterpret_cast<void*>(exported.address + (address - allocation->address)), bytes};
  require(process_vm_readv(exported.owner, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes),
          CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace sim
