// Turns the judgement of one fault into a finding.
#pragma once

#include "diagnosis/fault/judgement.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis::fault {

Finding describe(const Case& job, const Scene& scene, const Judgement& judgement);

}  // namespace ncclguard::diagnosis::fault
