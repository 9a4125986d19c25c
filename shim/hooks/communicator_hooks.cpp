#include "hooks/communicator_hooks.h"

#include "collective/copy_engines.h"
#include "collective/ledger.h"
#include "comm/errors.h"
#include "comm/teardown.h"
#include "crash/rescue.h"
#include "guard/results.h"
#include "guard/staging.h"
#include "incident/incident.h"
#include "progress/blocking_call.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

using comm::CommunicatorRef;
using format::CommunicatorState;

void set_state(const CommunicatorRef& communicator, CommunicatorState state) {
  if (communicator != nullptr) communicator->set_state(state);
}

CommunicatorRef take(ncclComm_t handle) {
  CommunicatorRef communicator = comm::known_communicator(handle);
  comm::forget_communicator(handle);
  if (communicator != nullptr) guard::release_staging(*communicator);
  return communicator;
}

void report_async_error(const Call& call, const CommunicatorRef& communicator, ncclResult_t error) {
  if (communicator->async_error.exchange(error) == error) return;
  const format::Communicator record = communicator->record();
  const bool joining = record.state == CommunicatorState::kJoining;
  interrupt(communicator);
  collective::settle(*communicator, false);
  if (joining) communicator->set_state(CommunicatorState::kFailed);
  comm::report_failure({.call = call.name(),
                        .result = error,
                        .library = communicator->library,
                        .since = joining ? record.created : safe::now(),
                        .site = joining ? record.site : 0,
                        .communicator = communicator->serial,
                        .asynchronous = true});
}

}  // namespace

void interrupt(const CommunicatorRef& communicator) {
  if (communicator == nullptr) return;
  guard::collect_results();
  *communicator->interrupted = true;
}

// Watchdogs and busy loops call this all the time, so it takes no call site.
int poll_communicator(Call& call, ncclComm_t handle, const ncclResult_t* state) {
  if (crash::must_fail_error_check(reinterpret_cast<uintptr_t>(call.caller()))) return ncclUnhandledCudaError;
  const int result = call();
  const CommunicatorRef communicator = result == ncclSuccess ? comm::known_communicator(handle) : nullptr;
  if (communicator == nullptr || *state == ncclInProgress) return result;
  if (*state == ncclSuccess) {
    communicator->became_ready(handle);
    collective::settle(*communicator, true);
  } else {
    report_async_error(call, communicator, *state);
  }
  return result;
}

int finalize(Call& call, ncclComm_t handle) {
  const CommunicatorRef communicator = comm::known_communicator(handle);
  set_state(communicator, CommunicatorState::kClosing);
  if (handle != nullptr && incident::sticky_error_seen()) return ncclSuccess;
  return NcclCall(call).forward(serial_of(communicator));
}

int destroy(Call& call, ncclComm_t handle) {
  if (incident::sticky_error_seen()) return abort_communicator(call, handle);
  const CommunicatorRef communicator = take(handle);
  set_state(communicator, CommunicatorState::kClosing);
  const ncclResult_t result = NcclCall(call).forward(serial_of(communicator));
  guard::collect_results();
  if (communicator != nullptr) collective::settle(*communicator, !comm::is_error(result));
  set_state(communicator, CommunicatorState::kDestroyed);
  return result;
}

int abort_communicator(Call& call, ncclComm_t handle) {
  if (crash::must_keep_communicator(reinterpret_cast<uintptr_t>(call.caller()))) return ncclSuccess;
  const CommunicatorRef communicator = take(handle);
  interrupt(communicator);
  set_state(communicator, CommunicatorState::kAborted);
  NcclCall nccl(call);
  if (handle == nullptr || !incident::sticky_error_seen()) return nccl.forward(serial_of(communicator));

  const progress::BlockingCall inside(call.text(), nccl.site, serial_of(communicator));
  const comm::AbortOutcome outcome = comm::abort_in_bounded_time(nccl.library, handle);
  if (outcome == comm::AbortOutcome::kNotStarted) return nccl.forward(serial_of(communicator));
  if (outcome == comm::AbortOutcome::kTimedOut) set_state(communicator, CommunicatorState::kLeaked);
  return ncclSuccess;
}

int revoke(Call& call, ncclComm_t handle, int /*flags*/) {
  interrupt(comm::known_communicator(handle));
  return communicator_call(call, handle);
}

int register_window(Call& call, ncclComm_t handle, const void* buffer, size_t bytes, const void* out, int /*flags*/) {
  if (const CommunicatorRef communicator = comm::known_communicator(handle)) {
    collective::window_registered(*communicator);
  }
  return register_buffer(call, handle, buffer, bytes, out);
}

int register_buffer(Call& call, ncclComm_t handle, const void* buffer, size_t bytes, const void* /*out*/) {
  if (const CommunicatorRef communicator = comm::known_communicator(handle)) {
    communicator->add_registered({reinterpret_cast<uint64_t>(buffer), bytes});
  }
  return communicator_call(call, handle);
}

}  // namespace ncclguard::hooks
