// What shows that one process has stopped making progress.
#pragma once

#include "dossier/process.h"

namespace ncclguard::diagnosis {

struct Waits;

// When the process recorded a stall or gave up on its peers, and did not recover; 0 if it did neither.
format::Nanos stuck_time(const dossier::Process& process, const Waits& waits);

// When it called its newest collective, or 0.
inline format::Nanos last_call_time(const dossier::Process& process) {
  return process.collectives.empty() ? 0 : process.collectives.back().time;
}

// Whether that operation cannot start until `work` has ended. Across streams this reads the process's history.
bool comes_after(const dossier::Process& process, uint32_t stream, uint64_t ordinal, const format::Launch& work);

// The oldest unfinished kernel or external wait that is not NCCL's, on a stream that has stopped moving; or null.
const format::Launch* stuck_work(const dossier::Process& process);

// Whether the name, mangled or not, is that of a kernel known to wait for other ranks outside NCCL.
bool waits_for_peers(std::string_view kernel);

// The thread that has been longest inside a CUDA or NCCL call, or null.
const format::Thread* thread_in_call(const dossier::Process& process);

}  // namespace ncclguard::diagnosis
