// What the rules for exceptions, want of memory and CUDA errors share.
#pragma once

#include "rules/rules.h"

namespace ncclguard::diagnosis {

// A finding for each failure of that cause. `begin` sets its `stack`, its action and the start of its identity.
template <class Found, class Begin>
std::vector<Found> ended_on_host(const Job& job, HostCause cause, Begin begin) {
  std::vector<Found> all;
  for (const HostFailure& failure : job.host_failures()) {
    if (failure.cause != cause) continue;
    const Place place = place_of(job.attempt, *failure.process);
    Found found{{{.confidence = proved_if(failure.is_certain()), .when = failure.time, .where = {place}},
                 &failure,
                 failure.exception != nullptr ? failure.exception->site : 0}};
    begin(failure, found);
    found.identity += '\n';
    if (join_alike(all, place, [&](const Found& other) { return other.identity.starts_with(found.identity); }))
      continue;
    if (all.size() == 2 * kMaxSuspects) continue;
    found.site = job.site(*failure.process, found.stack);
    found.identity += site_key(found.site) + site_key(found.site ? found.site->inside : std::nullopt);
    all.push_back(std::move(found));
  }
  return all;
}

}  // namespace ncclguard::diagnosis
