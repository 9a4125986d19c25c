// What may be wrong with the bytes that a salvage returns. It is read from the live journal.
#pragma once

#include <string>

namespace ncclguard::salvage {

// An error after which the GPU's memory cannot be trusted, or "".
std::string hardware_error();

std::string state_as_json();
std::string state_in_words();

}  // namespace ncclguard::salvage
