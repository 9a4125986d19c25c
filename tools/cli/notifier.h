// What `watch` and `run --report` share: each look at a job goes to the hook and the metrics file.
#pragma once

#include <optional>
#include <set>

#include "cli/metrics_file.h"
#include "cli/reading.h"
#include "cli/verdict_hook.h"
#include "report/status/status.h"

namespace ncclguard::cli {

// --on-verdict and --metrics, after `own`.
std::vector<Flag> with_notifier_flags(std::vector<Flag> own);

class Notifier {
 public:
  explicit Notifier(const Arguments& arguments);

  bool is_wanted() const { return hook_ || metrics_; }

  void tell(const report::Status& status, bool is_final);

  // An attempt may fail and be restarted between two looks. This gives the hook the verdicts on those that have ended,
  // but for `present`.
  void tell_of_others(const dossier::Dossier& dossier, const std::vector<const dossier::Attempt*>& attempts,
                      const dossier::Attempt& present, symbols::Symbolizer& symbolizer);

 private:
  std::optional<VerdictHook> hook_;
  std::optional<MetricsFile> metrics_;
  std::set<dossier::WallTime> closed_;  // attempts, by their start
};

}  // namespace ncclguard::cli
