#pragma once

#include <string>

namespace sim {

// The mangled name of the function that starts at this address, from its file's full symbol table; empty if stripped.
std::string symbol_at(const void* function);

}  // namespace sim
