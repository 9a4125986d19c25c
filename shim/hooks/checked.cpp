#include "hooks/checked.h"

#include "loader/lookup.h"
#include "loader/nccl_library.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/python.h"
#include "progress/allocations.h"
#include "progress/cuda_errors.h"

namespace ncclguard::hooks {

// NCCL's runtime is linked into it, so its own threads' calls come straight from its code.
bool for_nccl(const Call& call) { return progress::t_in_nccl || loader::in_nccl(call.caller()); }

void note_refusal(const Call& call, int result, const format::Launch* launch) {
  if (progress::is_sticky(result) || vendor::is_routine_answer(call.name(), result) || for_nccl(call)) return;
  const char* library = loader::path_of(call.caller());
  progress::record_cuda_error(call.name(), result, launch,
                              library != nullptr && vendor::mentions(library, vendor::kProbingLibraries));
}

}  // namespace ncclguard::hooks
