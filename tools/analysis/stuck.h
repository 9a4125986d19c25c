// What shows that one process has stopped making progress.
#pragma once

#include "analysis/records.h"

namespace ncclguard::diagnosis {

// A kernel at the head of a stream for less than this is only slow.
inline constexpr Nanos kLongKernel = kSecond / 2;

// How long polls saw the stream stand at that launch.
inline Nanos standing_time(const format::Stream& stream, const Launch& head) {
  return before(stream.polled, std::max(stream.moved, head.time));
}

// Whether that operation cannot start until `work` has ended. Across streams this reads the process's history.
bool comes_after(const Process& process, uint32_t stream, uint64_t ordinal, const Launch& work);

// The oldest unfinished kernel or external wait that is not NCCL's, on a stream that has stopped moving; or null.
const Launch* stuck_work(const Process& process);

// Whether the name, mangled or not, is that of a kernel known to wait for other ranks outside NCCL.
bool waits_for_peers(std::string_view kernel);

// The thread that has been longest inside a CUDA or NCCL call, or null.
const format::Thread* thread_in_call(const Process& process);

// The main thread's newest stack of that stretch of time, or null. This and the next read the process's history.
const format::ThreadStack* main_stack(const Process& process, Nanos from, Nanos until = ~Nanos{0});

// Whether the stack, if there is one, waits for other ranks in Gloo, the store or MPI.
bool is_in_peer_call(const Process& process, const format::ThreadStack* stack);

}  // namespace ncclguard::diagnosis
