// A Python exception that ended a rank, or whose clean-up hangs.
#include "rules/ended_on_host.h"

namespace ncclguard::diagnosis {
namespace {

// Any other type may come from a full disk, a server or the data.
Action action_for(std::string_view type) {
  constexpr std::string_view kMistakes[] = {
      "AssertionError", "AttributeError",      "IndexError", "KeyError",          "NameError",
      "TypeError",      "NotImplementedError", "ValueError", "UnboundLocalError", "ZeroDivisionError"};
  if (ranges::count(kMistakes, type) != 0) return Action::kFixCode;
  return type == "ImportError" || type == "ModuleNotFoundError" ? Action::kFixConfig : Action::kInvestigate;
}

}  // namespace

std::vector<PythonException> find_exceptions(const Job& job) {
  return ended_on_host<PythonException>(job, HostCause::kException, [](const HostFailure& failure, Finding& found) {
    found.action = action_for(failure.process->text(failure.exception->type));
    found.identity = exception_key(*failure.process, *failure.exception);
  });
}

}  // namespace ncclguard::diagnosis
