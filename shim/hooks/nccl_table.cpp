#include <nccl.h>

#include "hooks/collective_hooks.h"
#include "hooks/communicator_hooks.h"
#include "hooks/wrapper.h"

namespace ncclguard::hooks {

using comm::CollectiveConfig;
using format::Operation;

#define PASS(name)
#define NCCL_HOOK(name, handler, ...)                                                                            \
  NCCLGUARD_DEFINE_HOOK(hook_##name, #name, #name, loader::kNcclFamily, ncclInvalidUsage, kNccl, false, handler, \
                        __VA_ARGS__)
#define HOOK(name, handler) NCCL_HOOK(name, handler, decltype(&::name))
#define LATER_HOOK(name, handler, ...) NCCL_HOOK(name, handler, ncclResult_t (*)(__VA_ARGS__))
#include "hooks/nccl.def"
#undef NCCL_HOOK

std::span<const Hook> nccl_hooks() {
#define NCCL_HOOK(name, handler, ...) \
  {#name, #name, 0, DefaultStream::kNone, Wrapper<hook_##name>::wrap, loader::kNcclFamily},
  static constexpr Hook kHooks[] = {
#include "hooks/nccl.def"
  };
  return kHooks;
}

}  // namespace ncclguard::hooks
