// The environment now, and as the process was started with it. Signal-safe.
#pragma once

#include <span>
#include <string_view>

#include "safe/writer.h"

namespace ncclguard::options {

// Call before the program can change its environment. Later calls do nothing.
void remember_start();

// The value without surrounding space; "" when unset.
std::string_view variable(const char* name);

// Whether the variable still is the one that the process was started with, rather than one that it set.
bool inherited(const char* name);

// A variable as NAME=VALUE, with a NUL behind it. Empty if it is unset or does not fit.
struct Entry {
  std::string_view text;
  bool inherited = false;
};

// Slower than variable(), but it cannot crash beside another thread's setenv.
Entry copy_entry(std::string_view name, std::span<char> buffer);

// Copies NAME=VALUE into an empty writer, for a program that the shim starts. The shim is taken out of LD_PRELOAD, and
// nothing is written if it was alone there.
void write_without_shim(safe::Writer& out, std::string_view assignment);

// Whether the process was started with PyTorch told not to kill it over an error.
bool started_with_errors_tolerated();

// Whether the process is a child of fork, or a worker of Python's multiprocessing.
bool is_spawned_worker();

// Whether it is a worker of a worker, or a forked one that has lost its parent.
bool is_nested_worker();

}  // namespace ncclguard::options
