// What became of the ranks that a finding does not blame.
#pragma once

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

// Adds the line "others": "7 ranks wait in all-reduce 9042 as a result; 2 gave up".
void note_victims(const Case& job, Finding& finding);

}  // namespace ncclguard::diagnosis
