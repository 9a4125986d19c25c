#include "hooks/spared_calls.h"

#include "hooks/checked.h"
#include "incident/incident.h"
#include "loader/driver.h"
#include "salvage/callers.h"
#include "salvage/sharing.h"
#include "salvage/spare_event.h"

namespace ncclguard::hooks {
namespace {

bool is_after_fault(int result) { return result != CUDA_SUCCESS && progress::is_sticky(result) && salvage::enabled(); }

// An error that the job is spared must be on record.
bool is_recorded(const Call& call, int result) {
  checked(call, result);
  return incident::sticky_error_seen();
}

}  // namespace

int spare_free(int result) {
  const bool is_spared = is_after_fault(result) && incident::sticky_error_seen() && salvage::may_be_freeing_tensor();
  return is_spared ? CUDA_SUCCESS : result;
}

// A stream of a healthy GPU must not run on without what it waited for.
int spare_wait(int result, CUstream waiting) {
  const bool is_spared = is_after_fault(result) && incident::sticky_error_seen() &&
                         salvage::is_called_by_torch_module() &&
                         progress::is_sticky(loader::driver().cuStreamQuery(waiting));
  return is_spared ? CUDA_SUCCESS : result;
}

int create_event(Call& call, CUevent* event, unsigned /*flags*/) {
  const int result = call();
  if (!is_after_fault(result) || event == nullptr || !salvage::may_be_freeing_tensor()) return result;
  CUevent spare = salvage::spare_event(progress::current_context());
  if (!is_recorded(call, result) || spare == nullptr) return result;
  *event = spare;
  return CUDA_SUCCESS;
}

int query_capture(Call& call, CUstream /*stream*/, CUstreamCaptureStatus* status) {
  const int result = call();
  if (!is_after_fault(result) || status == nullptr || !is_recorded(call, result)) return result;
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

}  // namespace ncclguard::hooks
