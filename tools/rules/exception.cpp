// A Python exception that ended a rank, or whose clean-up hangs.
#include "rules/ended_on_host.h"

namespace ncclguard::diagnosis {
namespace {

Action action_for(std::string_view type) {
  if (is_a_mistake(type)) return Action::kFixCode;
  return type == "ImportError" || type == "ModuleNotFoundError" ? Action::kFixConfig : Action::kInvestigate;
}

}  // namespace

std::vector<PythonException> find_exceptions(const Job& job) {
  return ended_on_host<PythonException>(job, HostCause::kException, [](const HostFailure& failure, Finding& found) {
    found.action = action_for(failure.process->text(failure.exception->type));
    found.identity = exception_key(*failure.process, *failure.exception);
    const format::Exception* cause = cause_of(*failure.process, *failure.exception);
    if (cause != nullptr && !has(*cause, format::kOnlyContext))
      found.identity += " from " + exception_key(*failure.process, *cause);
  });
}

}  // namespace ncclguard::diagnosis
