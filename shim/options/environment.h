// The environment now, and as the process was started with it. Signal-safe.
#pragma once

#include <string_view>

namespace ncclguard::options {

// Call before the program can change its environment. Later calls do nothing.
void remember_start();

// The value without surrounding space; "" when unset.
std::string_view variable(const char* name);

// Whether the variable still is the one that the process was started with, rather than one that it set.
bool inherited(const char* name);

// Whether the process was started with PyTorch told not to kill it over an error.
bool started_with_errors_tolerated();

// Whether the process is a child of fork, or a worker of Python's multiprocessing.
bool is_spawned_worker();

}  // namespace ncclguard::options
