// Starting a command under the shim.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace ncclguard::cli {

// The folder that holds the shim. It is found from this program's own, so an installation can be moved.
// It is also the default sysroot: the demo names its source as /ncclguard/examples/device_fault.cu, a path below it.
std::string library_folder();

// A program that was built or installed with this one, for a GPU or for the simulator. Refuses where it is missing.
std::string companion(const std::string& name, bool simulated);

// Adds to a list with colons in this process's environment, after what is there.
void append_to(const char* variable, const std::string& item);

// Refuses where the shim is missing.
std::string shim_path();

// Adds the shim to this process's LD_PRELOAD, after what is there.
void preload_shim();

// The word that `become` adds to NCCLGUARD_RUN in the process with that pid, and that no other command ever has.
std::string run_id(pid_t pid);

// Whether there is a program of that path, or of that name on PATH.
bool is_program(const std::string& name);

// Replaces this process. If that fails it says why, and exits with 127 or 126 as a shell would.
[[noreturn]] void become(const std::vector<std::string>& command);

}  // namespace ncclguard::cli
