// Reads a job's GPU memory for the shim, from a context of its own, which the job's sticky error has not touched.
// Usage: salvage-helper PARENT_PID DRIVER_LIBRARY. It sees one GPU. ncclguard/salvage_protocol.h has the rest.
#include <cuda.h>
#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "ncclguard/salvage_protocol.h"
#include "ncclguard/vendor/cuda.h"

namespace ncclguard::salvage {
namespace {

constexpr int kSocket = STDIN_FILENO;
constexpr int kIdleMilliseconds = 10'000;  // its context takes GPU memory from a job that runs on
constexpr size_t kStagingBytes = kSlots * kSlotBytes;

void* g_driver = nullptr;

[[noreturn]] void fail(int code, const char* step, const char* why) {
  Reply reply{code};
  std::snprintf(reply.cause, sizeof reply.cause, "%s: %s", step, why);
  throw reply;
}

template <class Function>
Function* find(const char* name) {
  void* function = dlsym(g_driver, name);
  if (function == nullptr) fail(-1, name, "the driver lacks it");
  return reinterpret_cast<Function*>(function);
}

void check(const char* name, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  find<decltype(cuGetErrorString)>("cuGetErrorString")(result, &text);
  fail(result, name, text != nullptr ? text : "unknown error");
}

// cuda.h turns each name into the symbol of its current signature.
#define QUOTE(symbol) #symbol
#define DRIVER(name, ...) check(#name, find<decltype(name)>(QUOTE(name))(__VA_ARGS__))

// The piece of the job's memory that is open. What a failure leaves behind is freed when the helper ends.
class Memory {
 public:
  [[nodiscard]] bool is_open() const { return address_ != 0; }

  void open(Request request, int file) {
    close();
    if (request.verb == Verb::kOpenIpc) {
      CUipcMemHandle handle{};
      std::memcpy(&handle, request.handle, sizeof handle);
      DRIVER(cuIpcOpenMemHandle, &address_, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
      return;
    }
    CUmemGenericAllocationHandle handle = 0;
    if (request.verb == Verb::kOpenFile) {
      DRIVER(cuMemImportFromShareableHandle, &handle, reinterpret_cast<void*>(intptr_t{file}),
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    } else {
      DRIVER(cuMemImportFromShareableHandle, &handle, request.handle,
             static_cast<CUmemAllocationHandleType>(vendor::kFabricHandle));
    }
    mapped_bytes_ = request.bytes;
    const CUmemAccessDesc read_only{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READ};
    DRIVER(cuMemAddressReserve, &address_, mapped_bytes_, 0, 0, 0);
    DRIVER(cuMemMap, address_, mapped_bytes_, 0, handle, 0);
    DRIVER(cuMemRelease, handle);
    DRIVER(cuMemSetAccess, address_, mapped_bytes_, &read_only, 1);
  }

  void copy(const Request& request, char* staging) const {
    DRIVER(cuMemcpyDtoH, staging + request.slot * kSlotBytes, address_ + request.offset, request.bytes);
  }

  void close() {
    if (mapped_bytes_ != 0) {
      DRIVER(cuMemUnmap, address_, mapped_bytes_);
      DRIVER(cuMemAddressFree, address_, mapped_bytes_);
    } else if (address_ != 0) {
      DRIVER(cuIpcCloseMemHandle, address_);
    }
    *this = {};
  }

 private:
  CUdeviceptr address_ = 0;
  size_t mapped_bytes_ = 0;
};

// The job's peers must see its sockets close when it closes them.
void close_inherited_files() {
  std::vector<int> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    files.push_back(std::stoi(entry.path().filename()));
  for (const int file : files) {
    if (file > STDERR_FILENO) close(file);
  }
}

void create_context(const char* library) {
  g_driver = dlopen(library, RTLD_NOW);
  if (g_driver == nullptr) fail(-1, "loading the driver", dlerror());
  CUcontext context = nullptr;
  DRIVER(cuInit, 0);
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  DRIVER(cuCtxSetCurrent, context);
}

char* share_staging() {
  const int file = memfd_create("ncclguard-salvage", MFD_CLOEXEC);
  void* staging = file < 0 || ftruncate(file, kStagingBytes) != 0
                      ? MAP_FAILED
                      : mmap(nullptr, kStagingBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (staging == MAP_FAILED) fail(-1, "making shared memory", std::strerror(errno));
  madvise(staging, kStagingBytes, MADV_DONTDUMP);
  // Copies into memory that could not be pinned are only slower.
  find<decltype(cuMemHostRegister)>("cuMemHostRegister_v2")(staging, kStagingBytes, 0);
  send_packet(kSocket, Reply{}, file);
  return static_cast<char*>(staging);
}

void serve(char* staging) {
  Memory memory;
  Request request{};
  int file = -1;
  pollfd input{kSocket, POLLIN};
  while (poll(&input, 1, memory.is_open() ? -1 : kIdleMilliseconds) > 0 && receive_packet(kSocket, request, file)) {
    Reply reply{};
    try {
      if (request.verb == Verb::kCopy) {
        memory.copy(request, staging);
      } else if (request.verb == Verb::kClose) {
        memory.close();
      } else {
        memory.open(request, file);
      }
    } catch (const Reply& failure) {
      reply = failure;
      memory = {};
    }
    if (file >= 0) close(file);
    send_packet(kSocket, reply, -1);
    // Bad memory ends this context too. The next helper can still read the rest.
    if (vendor::sticky_error(reply.code).name != nullptr) return;
  }
}

}  // namespace
}  // namespace ncclguard::salvage

int main(int argc, char** argv) {
  using namespace ncclguard::salvage;
  if (argc != 3) {
    std::fputs("libncclguard.so starts this program when a job salvages GPU memory\n", stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL, 0L, 0L, 0L);
  if (getppid() != std::atoi(argv[1])) return EXIT_FAILURE;
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  close_inherited_files();
  try {
    create_context(argv[2]);
    serve(share_staging());
  } catch (const Reply& failure) {
    send_packet(kSocket, failure, -1);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
