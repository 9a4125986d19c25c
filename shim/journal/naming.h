// The names of a dossier's folders. Signal-safe.
#pragma once

#include <string_view>

#include "ncclguard/format/process.h"
#include "safe/writer.h"

namespace ncclguard::journal {

inline constexpr std::string_view kWarningMarker = ".warned-";  // the start of a file's name in a job's folder

void write_job_name(safe::Writer& out, const format::Process& process);

// Whether the shim gives a job's folder this name for that label.
bool is_job_name(std::string_view name, std::string_view label);

// Such as 20260131T235959Z-node05-r3-p4121.
void write_process_name(safe::Writer& out, const format::Process& process);
bool is_process_name(std::string_view name);

// The pid in such a name, if the node in it is that of `process`; else empty.
std::string_view pid_on_same_node(std::string_view name, const format::Process& process);

// Such as 20260131T235959Z.
void write_utc(safe::Writer& out, uint64_t wall_time);

}  // namespace ncclguard::journal
