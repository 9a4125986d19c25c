#include "crash/watchdogs.h"

#include <sys/prctl.h>

#include <algorithm>

#include "ncclguard/settings.h"
#include "ncclguard/sites.h"
#include "ncclguard/vendor/nccl.h"
#include "runtime/objects.h"
#include "runtime/recoverable.h"
#include "safe/writer.h"

namespace ncclguard::crash {
namespace {

enum class FrameRole {
  kOther,
  kCppRuntime,
  kLoop,      // a watchdog's thread. It has released its locks when it aborts or calls a kAborts function.
  kAborts,    // takes no lock on its way to abort()
  kChecks,    // on the program's thread: asks ncclCommGetAsyncError, then aborts. It throws if that call fails.
  kRethrows,  // a watchdog's thread, which catches what its loop threw and throws again
};

// A member function in a mangled name. Its class and parameters differ between backends and releases.
struct Function {
  std::string_view scope;
  std::string_view name;
  FrameRole role;
};

constexpr std::string_view kNccl2 = "_ZN4c10d5nccl2";               // PyTorch 2.14 to 2.16
constexpr std::string_view kTorchcomms = "_ZN5torch5comms";         // torchcomms 0.3
constexpr std::string_view kLegacy = "_ZN4c10d16ProcessGroupNCCL";  // PyTorch 2.3 to 2.15

constexpr Function kFunctions[] = {
    {kNccl2, "15timeoutWatchdogE", FrameRole::kLoop},
    {kNccl2, "21handleWatchdogFailureE", FrameRole::kAborts},
    {kNccl2, "12abortProcessE", FrameRole::kAborts},
    {kNccl2, "30checkAndAbortIfTimedOutOrErrorE", FrameRole::kChecks},
    {kTorchcomms, "15timeoutWatchdogE", FrameRole::kLoop},
    {kTorchcomms, "13abortNcclCommE", FrameRole::kAborts},
    {kTorchcomms, "30checkAndAbortIfTimedOutOrErrorE", FrameRole::kChecks},
    {kTorchcomms, "8finalizeE", FrameRole::kChecks},
    {kLegacy, "8Watchdog3runE", FrameRole::kRethrows},
    {kLegacy, "16ncclCommWatchdogE", FrameRole::kRethrows},
};

// A backend calls NCCL through one wrapper, and its watchdog does so from two functions further down.
constexpr size_t kFramesToCheck = 2;
constexpr size_t kFramesToLoop = 4;

FrameRole role_named(std::string_view symbol) {
  for (const Function& function : kFunctions) {
    if (symbol.starts_with(function.scope) && sites::contains(symbol, function.name)) return function.role;
  }
  return FrameRole::kOther;
}

FrameRole role_at(uintptr_t return_address) {
  FrameRole role = FrameRole::kOther;
  runtime::run_recoverable([&] {
    const auto object = runtime::LoadedObject::holding(return_address - 1);
    if (!object) return;
    if (object->file_name().starts_with("libstdc++") || object->file_name().starts_with("libgcc_s")) {
      role = FrameRole::kCppRuntime;
      return;
    }
    const auto is_listed = [](std::string_view symbol) { return role_named(symbol) != FrameRole::kOther; };
    role = role_named(object->exported_function(return_address - 1, is_listed));
  });
  return role;
}

// The role of the innermost frame that has another one than `skipped`.
FrameRole role_beyond(const CrashContext& context, FrameRole skipped) {
  for (const uintptr_t address : context.frames()) {
    if (const FrameRole role = role_at(address); role != skipped) return role;
  }
  return FrameRole::kOther;
}

bool has_role_within(const CrashContext& context, size_t frames, FrameRole role) {
  const auto innermost = context.frames().first(std::min(frames, context.frames().size()));
  return std::any_of(innermost.begin(), innermost.end(), [&](uintptr_t address) { return role_at(address) == role; });
}

bool mentions(std::string_view text, std::string_view lower_case) {
  for (; text.size() >= lower_case.size(); text.remove_prefix(1)) {
    if (settings::is_keyword({text.data(), lower_case.size()}, lower_case)) return true;
  }
  return false;
}

// A program that links PyTorch statically exports none of its functions, so only the words are left to go by.
WatchdogAbort classify_by_message(std::string_view text) {
  if (!mentions(text, "watchdog thread terminated with exception")) return WatchdogAbort::kNone;
  const bool over_cuda = mentions(text, "cuda error") || mentions(text, "cuda driver error");
  return over_cuda ? WatchdogAbort::kHoldsNoLock : WatchdogAbort::kMayHoldLocks;
}

// Before PyTorch named its threads, the monitor is known by a stack that holds nothing but its own LOG(FATAL).
bool is_fatal_log_of_a_process_group(const CrashContext& context) {
  bool matches = false;
  runtime::run_recoverable([&] {
    bool in_process_group = false;
    for (const uintptr_t& address : context.frames()) {
      const auto object = runtime::LoadedObject::holding(address - 1);
      const std::string_view file = object ? object->file_name() : "";
      const bool logger = file == "libc10.so";
      const bool group = file == "libtorch_cuda.so";
      const bool thread_start =
          file.starts_with("libstdc++") || file.starts_with("libc.") || file.starts_with("libpthread");
      if (&address == context.frames().data() ? !logger : !(logger || group || thread_start)) return;
      in_process_group = in_process_group || group;
    }
    matches = in_process_group;
  });
  return matches;
}

}  // namespace

WatchdogAbort classify_abort(const CrashContext& context, const Exception& exception) {
  if (!exception.uncaught) {
    if (role_beyond(context, FrameRole::kAborts) == FrameRole::kLoop) return WatchdogAbort::kHoldsNoLock;
    const FrameRole caller = role_at(context.frames()[0]);
    return caller == FrameRole::kAborts || caller == FrameRole::kChecks ? WatchdogAbort::kMayHoldLocks
                                                                        : WatchdogAbort::kNone;
  }
  const FrameRole thrower = role_beyond(context, FrameRole::kCppRuntime);
  const bool from_backend = exception.type == "N3c1016DistBackendErrorE";
  if (thrower == FrameRole::kRethrows && from_backend) return WatchdogAbort::kHoldsNoLock;
  if (thrower == FrameRole::kRethrows || thrower == FrameRole::kLoop) return WatchdogAbort::kMayHoldLocks;
  return from_backend ? classify_by_message(exception.text) : WatchdogAbort::kNone;
}

bool is_heartbeat_abort(const CrashContext& context, const Exception& exception) {
  if (!exception.type.empty()) return false;
  char name[16]{};
  prctl(PR_GET_NAME, name, 0L, 0L, 0L);
  const std::string_view thread = safe::field_text(name);
  return thread == vendor::kHeartbeatThread || (!thread.starts_with("pt_") && is_fatal_log_of_a_process_group(context));
}

bool is_check_before_abort(const CrashContext& context) {
  return has_role_within(context, kFramesToCheck, FrameRole::kChecks);
}

bool is_on_watchdog_thread(const CrashContext& context) {
  return has_role_within(context, kFramesToLoop, FrameRole::kLoop);
}

}  // namespace ncclguard::crash
