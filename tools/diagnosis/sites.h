// Recorded call sites as findings hold them. All of these read the process's history.
#pragma once

#include <optional>
#include <string>

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

std::optional<SourceSite> site_of(const Case& job, const dossier::Process& process, format::Site site);

// "train.py:88 in step:  cache[slot] = y", with what must be said about how it was taken; or "not observed".
std::string site_line(const Case& job, const dossier::Process& process, format::Site site);

// The same for the same stack in any process of the job. Empty where the site was not observed at this very call.
std::string stack_key(const dossier::Process& process, format::Site site);

}  // namespace ncclguard::diagnosis
