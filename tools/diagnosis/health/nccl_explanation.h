// Joins what an NCCL error says of itself with the checklist.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/health/nccl_cause.h"
#include "diagnosis/health/survey.h"

namespace ncclguard::diagnosis {

// The same error on one or more ranks.
struct AlikeErrors {
  NcclCause cause = NcclCause::kUnclear;
  Standing standing = Standing::kFailure;
  std::string identity;
  Place place;  // of the earliest
  const format::Incident* first = nullptr;
  std::vector<Place> places;
};

// As the JSON spells it: "shared_memory".
std::string cause_identity(NcclCause cause);

// Sets the summary, confidence, action and next step, and moves the blame where the cause is on other ranks.
void explain(Finding& finding, const dossier::Attempt& attempt, const AlikeErrors& errors, const Survey& survey,
             const Items& items);

}  // namespace ncclguard::diagnosis
