// A program with an exit system call in its own code, as Go's runtime has, ends without any hook running. Its journal
// then looks like a killed process's. Signal-safe.
#pragma once

namespace ncclguard::runtime {

// Sets format::kMayExitUnseen for such a program.
void detect_raw_exit();

}  // namespace ncclguard::runtime
