// Tells torchrun why this rank failed, in the file that TORCHELASTIC_ERROR_FILE names. Signal-safe.
//
// torchrun calls the failure with the smallest timestamp the root cause, and dates a rank without a file by when it
// noticed that rank's end. So a victim writes no file. A file that the program wrote is never touched.
#pragma once

namespace ncclguard::publish {

// For a process that is about to end or exec, once its ending is recorded. After a clean end it takes its file back.
void finalize_error_file();

// For a process that lives on; call it now and then. A rank that has failed may get SIGKILL before it can end, and one
// that recovers takes its file back.
void update_error_file();

}  // namespace ncclguard::publish
