#include "cli/notifier.h"

namespace ncclguard::cli {

std::vector<Flag> with_notifier_flags(std::vector<Flag> own) {
  own.push_back({"on-verdict", "PROGRAM", "Run once for each new verdict, with the report's JSON on standard input."});
  own.push_back({"metrics", "FILE", "Keep the job's state in this file, in Prometheus's text format."});
  return own;
}

Notifier::Notifier(const Arguments& arguments) {
  if (arguments.has("on-verdict")) hook_.emplace(arguments.get("on-verdict"));
  if (arguments.has("metrics")) metrics_.emplace(arguments.get("metrics"));
}

void Notifier::tell(const report::Status& status, bool is_final) {
  if (metrics_) metrics_->replace(status_metrics(status));
  if (hook_) hook_->tell(status.report, is_final);
}

void Notifier::tell_of_others(const dossier::Dossier& dossier, const std::vector<const dossier::Attempt*>& attempts,
                              const dossier::Attempt& present, symbols::Symbolizer& symbolizer) {
  if (!hook_) return;
  for (const dossier::Attempt* attempt : attempts) {
    if (attempt == &present || diagnosis::is_alive(*attempt, wall_time_now()) ||
        !closed_.insert(attempt->started).second)
      continue;
    const diagnosis::Diagnosis found = diagnosis::diagnose({*attempt, symbolizer});
    hook_->tell({dossier, found}, true);
  }
}

}  // namespace ncclguard::cli
