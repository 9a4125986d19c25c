#include "salvage/optimizer_step.h"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "incident/lookup.h"
#include "journal/journal.h"
#include "ncclguard/vendor/python.h"

namespace ncclguard::salvage {
namespace {

using format::Launch;
using format::LaunchKind;

// A closure runs the forward and backward passes inside step().
enum class StepPhase { kOutside, kClosure, kStep };

StepPhase phase_of(format::Site site) {
  bool in_step = false;
  bool in_closure = false;
  incident::visit_frames(site, [&](const format::Frame& frame) {
    const std::string_view function = journal::text(frame.function);
    in_step = vendor::is_optimizer_step(journal::text(frame.file), function);
    in_closure |= sites::contains(function, "closure");
    return !in_step;
  });
  return !in_step ? StepPhase::kOutside : in_closure ? StepPhase::kClosure : StepPhase::kStep;
}

// Follows one stream's launches in their order.
class StreamWalk {
 public:
  explicit StreamWalk(const format::Stream& stream)
      : finished_(incident::finished_through(stream)),
        context_(incident::find_by(&format::Context::id, stream.context)) {}

  OptimizerStep visit(const Launch& launch) {
    if (!has_faulted() && launch.ordinal > finished_ && incident::is_open_wait(launch)) may_have_started_ = false;
    if (!incident::runs_on_gpu(launch)) return OptimizerStep::kNotObserved;
    const bool continues_step = in_finished_step_;
    const StepPhase phase = phase_of(launch.site);
    const bool in_step = phase == StepPhase::kStep;
    // LBFGS changes the weights, and then calls its closure again.
    if (phase != StepPhase::kClosure) in_finished_step_ = in_step && launch.ordinal <= finished_;
    if (launch.ordinal <= finished_) return in_step ? OptimizerStep::kFinished : OptimizerStep::kNotObserved;

    has_unseen_work_ |= launch.kind == LaunchKind::kGraph || (launch.site & format::kSiteNoRoom) != 0;
    const bool is_partial = may_have_started_ || continues_step;
    // After a fault the last poll may be old, and only a stream write that never landed bounds what ran.
    const bool marks_are_final = has_faulted() && (safe::load(context_->flags) & format::kMarksFinal) != 0;
    if ((launch.flags & (!has_faulted() ? format::kTagged : marks_are_final ? format::kMarked : 0)) != 0)
      may_have_started_ = false;
    return !in_step ? OptimizerStep::kNotObserved : is_partial ? OptimizerStep::kPartial : OptimizerStep::kNotStarted;
  }

  // A fault on another stream may have kept the host from launching the rest of a step.
  [[nodiscard]] bool ends_inside_step() const { return has_faulted() && in_finished_step_; }
  // Unfinished work that could hold a step, such as a graph.
  [[nodiscard]] bool has_unseen_work() const { return has_unseen_work_; }

 private:
  [[nodiscard]] bool has_faulted() const { return context_ != nullptr && safe::load(context_->error) != 0; }

  uint64_t finished_;
  const format::Context* context_;
  bool may_have_started_ = true;
  bool in_finished_step_ = false;
  bool has_unseen_work_ = false;
};

}  // namespace

OptimizerStep optimizer_step() {
  std::vector<const Launch*> launches;
  incident::visit_newest_first<Launch>([&](const Launch& launch) {
    launches.push_back(&launch);
    return true;
  });
  std::ranges::reverse(launches);
  std::map<uint32_t, StreamWalk> walks;
  for (const format::Stream& stream : journal::used_slots<format::Stream>()) walks.emplace(stream.id, stream);

  OptimizerStep worst = OptimizerStep::kNotObserved;
  for (const Launch* launch : launches) {
    if (const auto walk = walks.find(launch->stream); walk != walks.end())
      worst = std::max(worst, walk->second.visit(*launch));
  }
  const auto any_stream = [&](auto test) {
    return std::ranges::any_of(walks, [&](const auto& entry) { return std::invoke(test, entry.second); });
  };
  if (worst == OptimizerStep::kPartial || any_stream(&StreamWalk::ends_inside_step)) return OptimizerStep::kPartial;
  return any_stream(&StreamWalk::has_unseen_work) ? OptimizerStep::kNotObserved : worst;
}

}  // namespace ncclguard::salvage
