// Gives back the disk that a killed process's journal had reserved.
#pragma once

#include <string>

namespace ncclguard::dossier {

// Takes a process's folder. Leaves a journal as it is if it is live, another user's or machine's, damaged or small.
void trim_journal(const std::string& folder);

}  // namespace ncclguard::dossier
