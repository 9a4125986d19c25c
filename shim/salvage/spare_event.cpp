#include "salvage/spare_event.h"

#include <algorithm>
#include <array>

#include "loader/driver.h"

namespace ncclguard::salvage {
namespace {

struct Spare {
  std::atomic<uint32_t> context{0};  // Context::id
  std::atomic<CUevent> event{nullptr};
};

std::array<Spare, progress::kMaxContexts> g_spares;  // by Context::index

}  // namespace

void keep_spare_event(const progress::Context& context) {
  Spare& spare = g_spares[context.index];
  if (spare.context == context.id() || context.abandoned) return;
  const loader::CurrentContext current(context.handle);
  CUevent event = nullptr;
  if (loader::driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return;
  spare.event = event;
  spare.context = context.id();
}

CUevent spare_event(const progress::Context* context) {
  if (context == nullptr || context->handle == nullptr) return nullptr;
  const Spare& spare = g_spares[context->index];
  return spare.context == context->id() ? spare.event.load() : nullptr;
}

bool is_spare_event(CUevent event) {
  const auto has_it = [&](const progress::Context* context) { return spare_event(context) == event; };
  return event != nullptr && std::ranges::any_of(progress::all_contexts(), has_it);
}

}  // namespace ncclguard::salvage
