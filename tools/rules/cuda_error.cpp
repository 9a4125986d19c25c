// A rank that ended over a CUDA error that is not sticky.
#include "rules/ended_on_host.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

using vendor::Remedy;

Action action_for(Remedy remedy) {
  if (remedy == Remedy::kUnknown) return Action::kInvestigate;
  const bool is_in_code = remedy == Remedy::kArguments || remedy == Remedy::kShape || remedy == Remedy::kCapture;
  return is_in_code ? Action::kFixCode : Action::kFixConfig;
}

}  // namespace

std::vector<CudaError> find_cuda_errors(const Job& job) {
  auto all = ended_on_host<CudaError>(job, HostCause::kCudaError, [](const HostFailure& failure, EndedOnHost& found) {
    found.action = action_for(vendor::passing_error(failure.code).remedy);
    if (failure.code != 0) found.code = failure.code;
    found.identity =
        failure.code != 0 ? std::to_string(failure.code) : exception_key(*failure.process, *failure.exception);
    if (failure.error == nullptr) return;
    found.kernel = symbols::demangle(failure.process->text(failure.error->kernel));
    if ((failure.error->site & format::kSiteFrameMask) != 0) found.stack = failure.error->site;
  });
  // Code that was built for another GPU is no fault of the rank that first needed it.
  for (CudaError& found : all) {
    if (vendor::passing_error(found.failure->code).remedy == Remedy::kRebuild) found.where.clear();
  }
  return all;
}

}  // namespace ncclguard::diagnosis
