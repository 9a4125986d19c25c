#include "comm/teardown.h"

#include "options/options.h"
#include "progress/allocations.h"
#include "safe/system.h"

namespace ncclguard::comm {
namespace {

constexpr uint64_t kFirstTimeout = 5 * safe::kSecond;
// What held one communicator is likely to hold the rest, and a job has dozens.
constexpr uint64_t kLaterTimeout = 100 * safe::kMillisecond;

std::atomic<bool> g_leaked{false};

struct Abort {
  const loader::NcclLibrary& library;
  ncclComm_t handle;
  std::atomic<uint32_t> done{0};
};

void run(void* argument) {
  const std::unique_ptr<std::shared_ptr<Abort>> owned(static_cast<std::shared_ptr<Abort>*>(argument));
  Abort& abort = **owned;
  progress::t_in_nccl = true;
  abort.library.abort(abort.handle);
  abort.done = 1;
  safe::wake_all(abort.done);
}

}  // namespace

AbortOutcome abort_in_bounded_time(const loader::NcclLibrary& library, ncclComm_t handle) {
  if (library.abort == nullptr) return AbortOutcome::kNotStarted;
  const std::shared_ptr<Abort> abort(new Abort{library, handle});
  auto* for_thread = new std::shared_ptr<Abort>(abort);
  if (!safe::start_thread("ncclguard-abort", run, for_thread)) {
    delete for_thread;
    return AbortOutcome::kNotStarted;
  }
  const format::Nanos deadline = safe::now() + (g_leaked ? kLaterTimeout : kFirstTimeout);
  for (format::Nanos now = safe::now(); abort->done == 0 && now < deadline; now = safe::now()) {
    safe::wait_on(abort->done, 0, deadline - now);
  }
  if (abort->done != 0) return AbortOutcome::kDone;
  if (!g_leaked.exchange(true))
    options::warn("ncclCommAbort did not return after the fault; the communicator is leaked");
  return AbortOutcome::kTimedOut;
}

}  // namespace ncclguard::comm
