// A dossier's files as they go into a bundle: with their secrets masked, and as readable as before.
#pragma once

#include <string>

namespace ncclguard::dossier {

std::string masked_journal(std::string journal);
std::string masked_state_record(const std::string& record);

}  // namespace ncclguard::dossier
