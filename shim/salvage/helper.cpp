#include "salvage/helper.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <mutex>

#include "callsite/libraries.h"
#include "health/gpu_uuid.h"
#include "loader/lookup.h"
#include "ncclguard/vendor/cuda.h"
#include "options/environment.h"
#include "options/options.h"
#include "safe/forks.h"
#include "safe/system.h"
#include "salvage/child_process.h"
#include "salvage/failure.h"
#include "salvage/reserve.h"

namespace ncclguard::salvage {
namespace {

using loader::driver;

NCCLGUARD_INHERITED std::once_flag g_located;
NCCLGUARD_INHERITED constinit safe::Buffer<PATH_MAX> g_program;

[[noreturn]] void fail(std::string cause) { throw Failure{Scope::kAnyMemory, std::move(cause)}; }

// By its UUID, since the job may have changed CUDA_VISIBLE_DEVICES after CUDA read it.
std::string visible_name(int device) {
  CUuuid uuid{};
  std::array<char, 128> name{};
  driver().cuDeviceGetName(name.data(), name.size() - 1, device);
  if (const CUresult result = driver().cuDeviceGetUuid(&uuid, device); result != CUDA_SUCCESS)
    fail(fmt::format("the driver does not identify GPU {}: {}", device, describe(result)));
  const bool is_mig = std::string_view(name.data()).find("MIG") != std::string_view::npos;
  return health::uuid_text(uuid.bytes).replace(0, 3, is_mig ? "MIG" : "GPU");
}

// The helper must not be watched or profiled, and must write no dump of what it reads.
std::vector<std::string> helper_environment(int device) {
  std::vector<std::string> variables{"CUDA_VISIBLE_DEVICES=" + visible_name(device), "CUDA_DEVICE_MAX_CONNECTIONS=1",
                                     "CUDA_MODULE_LOADING=LAZY"};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (variable.starts_with("CUDA_")) continue;
    std::vector<char> room(variable.size() + 1);
    safe::Writer copy(room);
    options::write_without_shim(copy, variable);
    if (copy.size() != 0) variables.emplace_back(copy.view());
  }
  return variables;
}

}  // namespace

void locate_helper() {
  std::call_once(g_located, [] {
    callsite::write_shipped_folder(g_program);
    g_program << "salvage-helper";
  });
  if (!g_program.view().starts_with('/') || access(g_program.c_str(), X_OK) != 0)
    fail(fmt::format("the helper program {} is missing or not executable; reinstall ncclguard", g_program.view()));
}

void Helper::start() {
  release_reserve(device_);
  const char* library = loader::path_of(reinterpret_cast<const void*>(driver().cuMemAlloc));
  int ends[2] = {-1, -1};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) fail_to_start(errno);
  socket_ = safe::Fd(ends[0]);
  process_ = ChildProcess::start(
      {g_program.c_str(), std::to_string(getpid()), library != nullptr ? library : loader::kDriverLibrary},
      helper_environment(device_), safe::Fd(ends[1]));

  safe::Fd file;
  const Reply greeting = await_reply(file);
  constexpr size_t kBytes = kSlots * kSlotBytes;
  void* staging = greeting.code != 0 ? MAP_FAILED : mmap(nullptr, kBytes, PROT_READ, MAP_SHARED, file.get(), 0);
  if (staging != MAP_FAILED) {
    madvise(staging, kBytes, MADV_DONTDUMP);
    madvise(staging, kBytes, MADV_DONTFORK);
    staging_ = {static_cast<const char*>(staging),
                [](const char* mapped) { munmap(const_cast<char*>(mapped), kBytes); }};
    return;
  }
  const int error = errno;
  stop();
  if (greeting.code == 0) fail_to_start(error);
  const char* problem = greeting.code == CUDA_ERROR_OUT_OF_MEMORY        ? "has no room for the helper's context"
                        : greeting.code == CUDA_ERROR_DEVICE_UNAVAILABLE ? "admits no second process"
                                                                         : "cannot be used by the helper";
  fail(fmt::format("GPU {} {} ({})", device_, problem, greeting.cause));
}

void Helper::ask(const Request& request, int file) {
  if (!send_packet(socket_.get(), request, file)) {
    stop();
    throw Ended{};
  }
  safe::Fd unused;
  const Reply reply = await_reply(unused);
  if (reply.code != 0) throw Failure{Scope::kThisMemory, fmt::format("the helper could not read it ({})", reply.cause)};
}

Reply Helper::await_reply(safe::Fd& file) {
  const uint64_t timeout = options::get().salvage_timeout_ns;
  const uint64_t deadline = safe::deadline_in(timeout);
  pollfd input{socket_.get(), POLLIN};
  for (int ready = 0; ready <= 0;) {
    const timespec left = safe::to_timespec(safe::time_until(deadline));
    ready = ppoll(&input, 1, &left, nullptr);
    if (ready > 0 || safe::time_until(deadline) != 0) continue;
    stop();
    fail(fmt::format("the helper did not answer for {:g} s (NCCLGUARD_SALVAGE_TIMEOUT), and was killed",
                     static_cast<double>(timeout) / safe::kSecond));
  }
  Reply reply{};
  int received = -1;
  const bool answered = receive_packet(socket_.get(), reply, received);
  file = safe::Fd(received);
  if (answered) return reply;
  stop();
  throw Ended{};
}

void Helper::stop() {
  process_->kill();
  process_ = nullptr;
  socket_ = safe::Fd();
  staging_ = nullptr;
}

}  // namespace ncclguard::salvage
