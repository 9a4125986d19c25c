#include "hooks/nccl_call.h"

#include "callsite/callsite.h"
#include "comm/errors.h"
#include "progress/blocking_call.h"
#include "progress/rollback.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

// NCCL has been seen even if there is no memory to describe it.
const loader::NcclLibrary& library_of(const Call& call) {
  if (!g_nccl_seen) g_nccl_seen = true;
  return loader::nccl_library(call.real());
}

}  // namespace

NcclCall::NcclCall(Call& call) : library(library_of(call)), site(callsite::here(0)), call_(call) {}

ncclResult_t NcclCall::forward(uint32_t communicator, uint64_t collective) {
  const format::Nanos began = safe::now();
  const progress::BlockingCall inside(call_.text(), site, communicator, collective);
  t_nccl_site = site;
  const progress::Rollback leave([] { t_nccl_site = 0; });
  const auto result = static_cast<ncclResult_t>(call_());
  if (comm::is_error(result)) {
    comm::report_failure({call_.name(), result, library, began, site, communicator, collective});
  }
  return result;
}

}  // namespace ncclguard::hooks
