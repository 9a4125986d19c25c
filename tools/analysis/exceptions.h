// The Python exception that a process ended with, and whether it only passes on another failure.
#pragma once

#include "analysis/job.h"

namespace ncclguard::diagnosis {

// The newest that the program did not get past, or null. The second only if it is known to have ended the process.
const format::Exception* last_exception(const Process& process);
const format::Exception* fatal_exception(const Process& process);

// The exception that led to this one, or null.
const format::Exception* cause_of(const Process& process, const format::Exception& exception);

// Whether the type shows a mistake in the code. Any other may come from a full disk, a server or the data.
bool is_a_mistake(std::string_view type);

// "Type: text" of the exception, and of those that it was raised from on purpose.
std::string words_of(const Process& process, const format::Exception& exception);

enum class Echo {
  kNone,
  kTimeOut,   // of a wait for other ranks
  kLostPeer,  // a connection to one closed
  kReported,  // a device fault, an NCCL error or a watchdog's time-out in this process, or a request to end
};
Echo echo_of(const Job& job, const Process& process, const format::Exception& exception);
inline bool is_about_peers(Echo echo) { return echo == Echo::kTimeOut || echo == Echo::kLostPeer; }

// The same when the bug recurs: the type, and the first words of the text that hold no number, path or quotation.
std::string exception_key(const Process& process, const format::Exception& exception);

}  // namespace ncclguard::diagnosis
