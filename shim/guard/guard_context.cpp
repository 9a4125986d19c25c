#include "guard/guard_context.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "loader/driver.h"
#include "loader/heap.h"
#include "loader/no_cancellation.h"
#include "options/options.h"
#include "progress/graph_sources.h"
#include "progress/lifetime.h"

extern "C" const char ncclguard_kernels_image[];

namespace ncclguard::guard {
namespace {

constexpr uint32_t kSlots = 4096;
constexpr uint32_t kCapturedSlots = 3072;

struct GuardContexts {
  std::mutex loading;
  std::array<GuardContext, progress::kMaxContexts> by_context;
};

}  // namespace

Lease::Lease(GuardContext& from, uint32_t slot_index, uint32_t owner_id, bool in_graph)
    : guard_context(from), slot(slot_index), owner(owner_id), captured(in_graph) {}

Lease::~Lease() {
  const std::lock_guard lock(guard_context.mutex_);
  if (retired || answer() == nullptr) return;
  safe::store(guard_context.answers_.host<Answer>()[slot].owner, 0);
  guard_context.free_.push_back(slot);
  if (captured) --guard_context.captured_;
}

const Answer* Lease::answer() const {
  const Answer& answer = guard_context.answers_.host<Answer>()[slot];
  return safe::load(answer.owner) == owner ? &answer : nullptr;
}

std::shared_ptr<Lease> GuardContext::lease(bool captured) {
  const std::lock_guard lock(mutex_);
  if (free_.empty() || (captured && captured_ == kCapturedSlots)) return nullptr;
  if (++last_owner_ == 0) ++last_owner_;
  std::shared_ptr<Lease> made;
  const auto make = [&] { made = std::make_shared<Lease>(*this, free_.back(), last_owner_, captured); };
  if (!loader::if_memory_allows(make)) return nullptr;
  free_.pop_back();
  if (captured) ++captured_;
  answers_.host<Answer>()[made->slot] = {.owner = last_owner_};
  return made;
}

bool GuardContext::yield_memory(size_t wanted) {
  constexpr size_t kRounding = 2 << 20;
  const size_t held = kSlots * (sizeof(Scratch) + (sweeps_ != nullptr ? sizeof(Sweeps) : 0)) + kRounding;
  if (progress::any_capture_open()) return false;
  const loader::RelaxedCapture relaxed;
  size_t available = 0;
  size_t total = 0;
  if (loader::driver().cuMemGetInfo(&available, &total) != CUDA_SUCCESS) return false;
  if (std::max(available, wanted) - std::min(available, wanted) > held) return false;
  {
    const std::lock_guard lock(mutex_);
    if (free_.size() + captured_ != kSlots) return false;
    free_.clear();
    // The kernels in graphs look at this word before they touch the memory.
    for (Answer& answer : std::span(answers_.host<Answer>(), kSlots)) safe::store(answer.owner, 0);
  }
  // A free waits for the kernels that are running.
  loader::driver().cuMemFree(reinterpret_cast<CUdeviceptr>(scratch_));
  if (sweeps_ != nullptr) loader::driver().cuMemFree(reinterpret_cast<CUdeviceptr>(sweeps_));
  options::warn("the job needs the guard kernels' GPU memory; collectives now get the extent check alone");
  return true;
}

GuardMemory GuardContext::memory() const {
  return {.scratch = scratch_,
          .sweeps = sweeps_,
          .answers = reinterpret_cast<Answer*>(answers_.device(answers_.host<Answer>())),
          .zones_filled = reinterpret_cast<const uint32_t*>(context_->own_word)};
}

const uint32_t* GuardContext::owner_word(const Lease& lease) const {
  return reinterpret_cast<const uint32_t*>(answers_.device(&answers_.host<Answer>()[lease.slot].owner));
}

bool GuardContext::load(progress::Context& context) {
  const loader::NoCancellation no_cancellation;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context.handle);
  const std::lock_guard lock(mutex_);
  context_ = &context;
  captured_ = 0;
  if (!loader::if_memory_allows([&] { free_.resize(kSlots); })) return false;
  std::iota(free_.begin(), free_.end(), 0);
  if (!answers_.pin(kSlots * sizeof(Answer))) return false;
  scratch_ = reinterpret_cast<Scratch*>(progress::allocate_zeroed(kSlots * sizeof(Scratch), context.own_stream));
  if (options::get().canary == format::CanaryMode::kStrict) {
    sweeps_ = reinterpret_cast<Sweeps*>(progress::allocate_zeroed(kSlots * sizeof(Sweeps), context.own_stream));
    if (sweeps_ == nullptr) return false;
  }
  return scratch_ != nullptr &&
         progress::load_kernels(ncclguard_kernels_image, {{"ncclguard_open", &open.single},
                                                          {"ncclguard_close", &close.single},
                                                          {"ncclguard_open_group", &open.group},
                                                          {"ncclguard_close_group", &close.group},
                                                          {"ncclguard_sweep", &sweep}}) != nullptr;
}

void prepare_guard_context(progress::Context& context) {
  if (options::get().canary == format::CanaryMode::kOff || context.abandoned) return;
  auto& guard_contexts = progress::for_process<GuardContexts>();
  const std::lock_guard lock(guard_contexts.loading);
  GuardContext& guard_context = guard_contexts.by_context[context.index];
  if (guard_context.tried_for_ == context.id()) return;
  guard_context.tried_for_ = context.id();
  if (guard_context.load(context)) {
    guard_context.ready_for_ = context.id();
  } else {
    options::warn("could not load the guard kernels; collectives get the extent check alone");
  }
}

GuardContext* guard_context_of(const progress::Context& context) {
  GuardContext& guard_context = progress::for_process<GuardContexts>().by_context[context.index];
  return guard_context.ready_for_ == context.id() ? &guard_context : nullptr;
}

}  // namespace ncclguard::guard
