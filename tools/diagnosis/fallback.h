// The verdict where no rule found a cause.
#pragma once

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

// `unknown` if a process failed or a symptom stands unexplained, else `none`. `findings` are weightiest first.
Finding fallback_verdict(const Case& job, const Findings& findings, bool complete);

}  // namespace ncclguard::diagnosis
