#include "health/autopsy.h"

#include <cuda.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdlib>

#include "callsite/libraries.h"
#include "incident/incident.h"
#include "journal/journal.h"
#include "options/options.h"
#include "runtime/housekeeping.h"
#include "safe/system.h"
#include "safe/writer.h"
#include "startup/startup.h"

namespace ncclguard::health {
namespace {

constexpr size_t kPathBytes = 1024;  // the driver's limit
constexpr uint64_t kTimeToStart = safe::kSecond;
constexpr uint64_t kTimeToFinish = 60 * safe::kSecond;
constexpr uint64_t kLookInterval = 20 * safe::kMillisecond;

constinit safe::Buffer<kPathBytes> g_path;

bool dump_started() {
  struct stat status {};
  return stat(g_path.c_str(), &status) == 0;
}

// The driver aborts the process once its dump is whole, so a wait that began here does not end in the normal course.
void let_dump_finish() {
  static std::atomic<uint64_t> finish_by{0};
  const safe::KeepErrno keep_errno;
  const uint64_t start_by = safe::deadline_in(incident::sticky_error_seen() ? kTimeToStart : 0);
  while (!dump_started()) {
    if (safe::time_until(start_by) == 0) return;
    safe::sleep_until(safe::deadline_in(kLookInterval));
  }
  uint64_t unset = 0;
  finish_by.compare_exchange_strong(unset, safe::deadline_in(kTimeToFinish));
  safe::sleep_until(finish_by);
}

class Settings {
 public:
  explicit Settings(void* libcuda) { callsite::bind(set_, libcuda, "cuCoredumpSetAttributeGlobal"); }
  explicit operator bool() const { return set_ != nullptr; }

  template <class T>
  CUresult set(CUcoredumpSettings setting, T value) const {
    return set(setting, &value, sizeof(value));
  }
  CUresult set(CUcoredumpSettings setting, const void* value, size_t bytes) const {
    return set_(setting, const_cast<void*>(value), &bytes);
  }

 private:
  decltype(cuCoredumpSetAttributeGlobal)* set_ = nullptr;
};

// No memory contents: they are the job's data, and as large as the GPU. And never CU_COREDUMP_SKIP_ABORT, under which
// the GPU runs on past the fault while the job's calls still succeed.
CUresult leave_out_contents(const Settings& settings) {
  const CUresult result = settings.set<uint32_t>(CU_COREDUMP_GENERATION_FLAGS, CU_COREDUMP_LIGHTWEIGHT_FLAGS);
  const bool before_flags = result == CUDA_ERROR_INVALID_VALUE;  // CUDA 12.4 and earlier
  return before_flags ? settings.set(CU_COREDUMP_LIGHTWEIGHT, true) : result;
}

// Says why not, or nothing.
std::string_view arm_core_dump(const Settings& settings) {
  if (!settings) return "the driver lacks the core dump calls of CUDA 12.1";
  const std::string_view folder = journal::folder();
  if (folder.empty()) return "there is no folder for the dump";
  g_path << folder << '/' << format::kCoreDumpFile;
  if (g_path.full() || folder.find('%') != std::string_view::npos) {
    return "the driver takes no path that is over 1022 bytes long or holds a '%'";
  }
  CUresult result = leave_out_contents(settings);
  if (result == CUDA_SUCCESS) result = settings.set(CU_COREDUMP_FILE, g_path.c_str(), g_path.size() + 1);
  if (result == CUDA_SUCCESS) result = settings.set(CU_COREDUMP_ENABLE_ON_EXCEPTION, true);
  if (result == CUDA_ERROR_NOT_PERMITTED) {
    return "the driver's core dump is already set up, by a CUDA_*COREDUMP* variable or a debugger";
  }
  return result == CUDA_SUCCESS ? "" : "the driver refused the core dump's settings";
}

}  // namespace

void prepare_autopsy(void* libcuda_handle) {
  static std::atomic_flag prepared;
  const safe::KeepErrno keep_errno;
  if (secure_getenv("NCCLGUARD_AUTOPSY") == nullptr || !startup::arm() || !options::get().autopsy ||
      prepared.test_and_set()) {
    return;
  }
  const std::string_view problem = arm_core_dump(Settings(libcuda_handle));
  if (problem.empty()) {
    runtime::before_death(let_dump_finish);
    return;
  }
  safe::Buffer<256> message;
  options::warn((message << "NCCLGUARD_AUTOPSY has no effect: " << problem).view());
}

}  // namespace ncclguard::health
