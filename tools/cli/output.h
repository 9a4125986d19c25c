// The file that a verb writes.
#pragma once

#include <functional>
#include <string>

#include "cli/verb.h"
#include "dossier/attempt.h"

namespace ncclguard::cli {

Flag output_flag(const std::string& ending);

// Lets `fill` write to the file that --output names, or to ncclguard-JOB-ATTEMPT plus `ending`, and returns its name.
// It never replaces a file, and leaves none where `fill` throws.
std::string write_output(const Arguments& arguments, const dossier::Attempt& attempt, const std::string& ending,
                         const std::function<void(int descriptor)>& fill);

}  // namespace ncclguard::cli
