// Text from a job stays text.
#pragma once

#include <string>
#include <string_view>

namespace ncclguard::report {

// Valid UTF-8 on one line. Control characters, those that reorder text and invalid bytes become \n, \t or \xNN.
std::string printable(std::string_view raw);

// As above, and cut with "..." after about `longest` bytes.
std::string printable(std::string_view raw, size_t longest);

}  // namespace ncclguard::report
