#include "hooks/transfer_hooks.h"

#include "guard/red_zones.h"
#include "hooks/checked.h"
#include "hooks/nccl_call.h"

namespace ncclguard::hooks {

[[gnu::hot]] int transfer(Call& call, format::LaunchKind kind, const format::Transfer& bytes,
                          std::optional<CUstream> stream) {
  const progress::Target target = progress::locate(stream.value_or(nullptr), call.per_thread());
  if (target.context == nullptr) return only_check(call);
  // The driver refuses a transfer that runs past the requested size, and a red zone must not make it legal.
  if (guard::reaches_red_zone(bytes.destination, bytes.bytes) || guard::reaches_red_zone(bytes.source, bytes.bytes)) {
    return checked(call, CUDA_ERROR_INVALID_VALUE);
  }

  format::Launch record{.name = call.text(),
                        .site = site_of_work(call.text()),
                        .kind = kind,
                        .flags = stream ? uint16_t{0} : format::kSynchronous,
                        .transfer = bytes};
  return submit(call, target, record);
}

}  // namespace ncclguard::hooks
