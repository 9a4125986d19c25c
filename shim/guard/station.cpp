#include "guard/station.h"

#include <array>
#include <numeric>

#include "loader/driver.h"
#include "options/options.h"
#include "progress/lifetime.h"

extern "C" const char ncclguard_kernels_image[];

namespace ncclguard::guard {
namespace {

constexpr uint32_t kSlots = 4096;
constexpr uint32_t kCapturedSlots = 3072;

struct Stations {
  std::mutex loading;
  std::array<Station, progress::kMaxContexts> by_context;
};

}  // namespace

Lease::Lease(Station& from, uint32_t slot_index, uint32_t owner_id, bool in_graph)
    : station(from), slot(slot_index), owner(owner_id), captured(in_graph) {}

Lease::~Lease() {
  const std::lock_guard lock(station.mutex_);
  if (answer() == nullptr) return;
  safe::store(station.answers_.host<Answer>()[slot].owner, 0);
  station.free_.push_back(slot);
  if (captured) --station.captured_;
}

const Answer* Lease::answer() const {
  const Answer& answer = station.answers_.host<Answer>()[slot];
  return safe::load(answer.owner) == owner ? &answer : nullptr;
}

std::unique_ptr<Lease> Station::lease(bool captured) {
  const std::lock_guard lock(mutex_);
  if (free_.empty() || (captured && captured_ == kCapturedSlots)) return nullptr;
  const uint32_t slot = free_.back();
  free_.pop_back();
  if (captured) ++captured_;
  if (++last_owner_ == 0) ++last_owner_;
  answers_.host<Answer>()[slot] = {.owner = last_owner_};
  return std::make_unique<Lease>(*this, slot, last_owner_, captured);
}

ProbeArguments Station::arguments() const {
  return {.scratch = scratch_,
          .sweeps = sweeps_,
          .answers = reinterpret_cast<Answer*>(answers_.device(answers_.host<Answer>())),
          .zones_filled = reinterpret_cast<const uint32_t*>(context_->own_word)};
}

const uint32_t* Station::owner_word(const Lease& lease) const {
  return reinterpret_cast<const uint32_t*>(answers_.device(&answers_.host<Answer>()[lease.slot].owner));
}

bool Station::load(progress::Context& context) {
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context.handle);
  const std::lock_guard lock(mutex_);
  context_ = &context;
  captured_ = 0;
  free_.resize(kSlots);
  std::iota(free_.begin(), free_.end(), 0);
  if (!answers_.pin(kSlots * sizeof(Answer))) return false;
  scratch_ = reinterpret_cast<Scratch*>(progress::allocate_zeroed(kSlots * sizeof(Scratch), context.own_stream));
  if (options::get().canary == format::CanaryMode::kStrict) {
    sweeps_ = reinterpret_cast<Sweeps*>(progress::allocate_zeroed(kSlots * sizeof(Sweeps), context.own_stream));
    if (sweeps_ == nullptr) return false;
  }
  return scratch_ != nullptr &&
         progress::load_kernels(ncclguard_kernels_image,
                                {{"ncclguard_open", &open}, {"ncclguard_close", &close}, {"ncclguard_sweep", &sweep}});
}

void prepare_station(progress::Context& context) {
  if (options::get().canary == format::CanaryMode::kOff || context.abandoned) return;
  auto& stations = progress::for_process<Stations>();
  const std::lock_guard lock(stations.loading);
  Station& station = stations.by_context[context.index];
  if (station.tried_for_ == context.id()) return;
  station.tried_for_ = context.id();
  if (station.load(context)) {
    station.ready_for_ = context.id();
  } else {
    options::warn("could not load the guard kernels; collectives get the extent check alone");
  }
}

Station* station_of(const progress::Context& context) {
  Station& station = progress::for_process<Stations>().by_context[context.index];
  return station.ready_for_ == context.id() ? &station : nullptr;
}

}  // namespace ncclguard::guard
