#include "analysis/fault/attribution.h"

#include "analysis/fault/weigh.h"
#include "analysis/overflow.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

using Suspects = std::vector<Suspect>;

constexpr double kAlikeName = 1;
// Small, so that it orders only the nodes that nothing else tells apart. Its sums with the weights are exact.
constexpr double kPerSuspicion = 1.0 / 1024;
constexpr double kUnnamed = -3;

// Evidence that fits nobody contradicts the records, and so rules out nobody. Returns whether any fitted.
template <class Predicate>
bool keep_those_that(Suspects& suspects, Predicate fits) {
  const auto known_to_fit = [&](const Suspect& suspect) { return !suspect.opaque && fits(suspect); };
  if (ranges::none_of(suspects, known_to_fit)) return false;
  std::erase_if(suspects, [&](const Suspect& suspect) { return !suspect.opaque && !fits(suspect); });
  return true;
}

void keep_kernels(Suspects& suspects) {
  keep_those_that(suspects, [](const Suspect& suspect) {
    return suspect.kind != LaunchKind::kCopy && suspect.kind != LaunchKind::kMemset;
  });
}

void keep_with_thread(Suspects& suspects, const std::optional<Index>& block, const std::optional<Index>& thread) {
  keep_those_that(suspects, [&](const Suspect& suspect) {
    return suspect.communicates || suspect.shape() == nullptr || has_thread(*suspect.shape(), block, thread);
  });
}

void credit(Suspects& suspects, Reason reason) {
  for (Suspect& suspect : suspects) {
    if (suspect.opaque) {
      suspect.weight += kUnnamed;
    } else {
      suspect.reasons.emplace_back(reason);
    }
  }
}

bool narrow_by_assertion(const Assertion& assertion, Suspects& suspects) {
  std::map<std::string, Fit> fits;
  for (const Suspect& suspect : suspects) {
    if (!fits.contains(suspect.name)) fits[suspect.name] = fit(assertion, symbols::demangle(suspect.name));
  }
  const bool named = keep_those_that(suspects, [&](const Suspect& s) { return fits[s.name] == Fit::kInside; });
  keep_with_thread(suspects, assertion.block, assertion.thread);
  if (named) credit(suspects, Reason::kHoldsAssert);
  for (Suspect& suspect : suspects) {
    const Fit found = fits[suspect.name];
    if (found != Fit::kAlike && found != Fit::kTriton) continue;
    suspect.weight += kAlikeName;
    suspect.reasons.emplace_back(found == Fit::kAlike ? Reason::kAlikeName : Reason::kTritonAssert);
  }
  return named;
}

bool same_shape(const symbols::CoreFault& autopsy, const format::KernelShape& shape) {
  return (!autopsy.grid_size || std::equal(autopsy.grid_size->begin(), autopsy.grid_size->end(), shape.grid)) &&
         (!autopsy.block_size || std::equal(autopsy.block_size->begin(), autopsy.block_size->end(), shape.block));
}

// The dump outranks the records: where it names none of them, none is a candidate.
void narrow_by_autopsy(const symbols::CoreFault& autopsy, Suspects& suspects) {
  const bool guard_kernel = contains(autopsy.kernel, "ncclguard");
  const bool nccl_function = contains(autopsy.kernel, "ncclDev");
  if (!keep_those_that(suspects, [&](const Suspect& suspect) { return suspect.name == autopsy.kernel; })) {
    std::erase_if(suspects, [&](const Suspect& s) { return !(s.communicates && (guard_kernel || nccl_function)); });
  }
  keep_those_that(suspects, [&](const Suspect& s) { return s.shape() == nullptr || same_shape(autopsy, *s.shape()); });
  keep_with_thread(suspects, autopsy.block, autopsy.thread);
  credit(suspects, Reason::kNamedByCoreDump);
}

// The instruction outranks the records too. Only work whose records are missing can hide a launch of its kernel.
void narrow_by_pc(std::string_view kernel, Suspects& suspects) {
  std::erase_if(suspects, [&](const Suspect& suspect) { return !suspect.opaque && suspect.name != kernel; });
  credit(suspects, Reason::kHoldsPc);
}

Suspects rank_and_merge(Suspects suspects) {
  for (Suspect& suspect : suspects) {
    if (!suspect.node || suspect.kind != LaunchKind::kKernel) continue;
    const double hint = kPerSuspicion * vendor::suspicion_of(suspect.name);
    suspect.weight += hint;
    suspect.hint += hint;
  }
  ranges::stable_sort(suspects, [](const Suspect& a, const Suspect& b) { return a.weight > b.weight; });
  Suspects merged;
  std::map<std::tuple<const Window*, std::string, format::Site, bool>, size_t> places;
  for (Suspect& suspect : suspects) {
    const auto [place, is_new] = places.try_emplace(
        {suspect.window, suspect.name, suspect.site & format::kSiteFrameMask, suspect.opaque}, merged.size());
    if (is_new) {
      merged.push_back(std::move(suspect));
    } else if (merged[place->second].weight - suspect.weight < kRemote) {
      ++merged[place->second].launches;
    }
  }
  return merged;
}

// Between unpolled compute neighbours only hard evidence chooses: otherwise a late poller would move the blame.
bool outweighs_the_rest(const Suspects& ranked) {
  const Suspect& best = ranked[0];
  const auto any_other = [&](auto test) { return std::any_of(ranked.begin() + 1, ranked.end(), test); };
  if (any_other([&](const Suspect& it) { return best.weight - best.hint - it.weight + it.hint < kDecisive; }))
    return false;
  if (best.freed != nullptr || best.has_flag(format::kPointsAtFault)) return true;
  if (is_overflow(*best.window->stream)) return false;  // it may have finished long ago
  return !any_other([&](const Suspect& other) {
    if (other.window != best.window || other.opaque || other.position != best.position) return false;
    // A collective in the same stretch of a graph was not waiting beside the kernel: one of the two was running.
    if (other.communicates) return best.node && other.node && other.node->lane == best.node->lane;
    return best.position == QueueState::kUnpolled && (!other.node || other.kind == LaunchKind::kKernel);
  });
}

// `named_by` is the evidence that named the kernel, if any did.
Basis basis_of(const FaultContext& fault, const Suspects& ranked, std::optional<Basis> named_by,
               bool assert_ruled_out) {
  if (ranked.empty()) return named_by >= Basis::kPc ? named_by.value() : Basis::kNoSuspect;
  const Process& process = *fault.process;
  const bool kernels_recorded = process.self.tags != format::TagMode::kCollective;
  if (ranked[0].opaque || (!kernels_recorded && !named_by && ranked[0].freed == nullptr)) return Basis::kUndecided;
  if (named_by == Basis::kPc && ranked.size() > 1 && ranked[0].weight - ranked[1].weight >= kRemote) return Basis::kPc;
  if (ranked.size() > 1) return outweighs_the_rest(ranked) ? Basis::kRanking : Basis::kUndecided;
  if (named_by) return *named_by;
  const bool nothing_unseen =
      kernels_recorded && process.coverage.untagged == 0 && process.origin == dossier::Origin::kJournal;
  if (!nothing_unseen || !process.damage.empty()) return Basis::kAlone;
  if (assert_ruled_out) return Basis::kAssertText;
  return fault.marks_final() && ranked[0].window->closed ? Basis::kStreamWrites : Basis::kAlone;
}

// Suspects point into the windows, so they are found anew once the idle windows are gone.
void drop_idle_windows(const FaultContext& fault, std::vector<Window>& windows) {
  std::set<const format::Stream*> busy;
  for (const Suspect& suspect : find_suspects(fault, windows)) busy.insert(suspect.window->stream);
  std::erase_if(windows, [&](const Window& window) { return !busy.contains(window.stream); });
}

}  // namespace

Attribution attribute(const Attempt& attempt, const FaultContext& fault) {
  Attribution attribution;
  const vendor::ErrorSource source = vendor::sticky_error(fault.code).source;
  if (source == vendor::ErrorSource::kOutside) return attribution;
  attribution.windows = find_windows(fault);
  drop_idle_windows(fault, attribution.windows);
  Suspects suspects = find_suspects(fault, attribution.windows);
  if (source == vendor::ErrorSource::kKernel || fault.assertion) keep_kernels(suspects);

  std::optional<Basis> named_by;
  const size_t before = suspects.size();
  if (fault.autopsy && !fault.autopsy->kernel.empty()) {
    narrow_by_autopsy(*fault.autopsy, suspects);
    named_by = Basis::kCoreDump;
  } else if (!fault.kernel_at_pc().empty()) {
    narrow_by_pc(fault.kernel_at_pc(), suspects);
    named_by = Basis::kPc;
  } else if (fault.assertion && narrow_by_assertion(*fault.assertion, suspects)) {
    named_by = Basis::kAssertText;
  }
  const bool assert_ruled_out = fault.assertion && suspects.size() < before;

  weigh(attempt, fault, suspects);
  attribution.candidates = rank_and_merge(std::move(suspects));
  attribution.basis = basis_of(fault, attribution.candidates, named_by, assert_ruled_out);
  const bool unrecorded = has_unrecorded_work(*fault.process);
  attribution.may_be_elsewhere =
      fault.may_be_another_clients() || (unrecorded && !named_by && attribution.freed() == nullptr);
  // The kernel that the evidence names may also have been launched where nothing was recorded.
  if (unrecorded && attribution.culprit() != nullptr) attribution.basis = Basis::kRanking;
  if (attribution.may_be_elsewhere) attribution.basis = Basis::kUndecided;
  // Nothing shows that the last poll before a core dump came after the fault, so there polls exclude nobody.
  if (!attribution.candidates.empty() && !fault.autopsy) {
    const double best = attribution.candidates[0].weight;
    std::erase_if(attribution.candidates, [&](const Suspect& suspect) { return best - suspect.weight >= kRemote; });
  }
  return attribution;
}

}  // namespace ncclguard::diagnosis
