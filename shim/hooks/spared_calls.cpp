#include "hooks/spared_calls.h"

#include "hooks/checked.h"
#include "incident/incident.h"
#include "loader/driver.h"
#include "salvage/callers.h"
#include "salvage/sharing.h"

namespace ncclguard::hooks {
namespace {

bool is_spared() { return salvage::enabled() && salvage::is_called_by_tensor_destructor(); }

// These calls are otherwise not checked, but an error that the job is spared must be on record.
template <class Value>
int answer_with(Call& call, Value* out, Value stand_in, bool (*applies)()) {
  const int result = call();
  if (result == CUDA_SUCCESS || out == nullptr || !progress::is_sticky(result) || !applies()) return result;
  checked(call, result);
  *out = stand_in;
  return CUDA_SUCCESS;
}

}  // namespace

int spare_destructor(int result) {
  return result != CUDA_SUCCESS && progress::is_sticky(result) && is_spared() ? CUDA_SUCCESS : result;
}

// A stream of a healthy GPU must not run on without what it waited for.
int spare_wait(int result, CUstream waiting) {
  if (result == CUDA_SUCCESS || !progress::is_sticky(result) || !salvage::enabled()) return result;
  const bool is_harmless =
      salvage::is_called_by_torch_module() && progress::is_sticky(loader::driver().cuStreamQuery(waiting));
  return is_harmless ? CUDA_SUCCESS : result;
}

int create_event(Call& call, CUevent* event, unsigned /*flags*/) {
  return answer_with(call, event, CUevent{}, is_spared);
}

bool is_spared_event(CUevent event) { return event == nullptr && incident::sticky_error_seen() && is_spared(); }

int query_capture(Call& call, CUstream /*stream*/, CUstreamCaptureStatus* status) {
  return answer_with(call, status, CU_STREAM_CAPTURE_STATUS_NONE, salvage::enabled);
}

}  // namespace ncclguard::hooks
