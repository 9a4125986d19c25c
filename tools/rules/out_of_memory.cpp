// A rank that ended because a GPU allocation failed.
#include "rules/ended_on_host.h"

namespace ncclguard::diagnosis {

std::vector<OutOfMemory> find_out_of_memory(const Job& job) {
  return ended_on_host<OutOfMemory>(job, HostCause::kOutOfMemory, [](const HostFailure& failure, EndedOnHost& found) {
    found.action = Action::kFixConfig;
    found.code = vendor::kCudaOutOfMemory;
    if (failure.memory && (failure.memory->site & format::kSiteFrameMask) != 0) found.stack = failure.memory->site;
  });
}

}  // namespace ncclguard::diagnosis
