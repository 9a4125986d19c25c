// The words that rules and views share for what journals hold.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "diagnosis/finding.h"
#include "symbols/files.h"

namespace ncclguard::diagnosis {

// The name at `value`, or "NOUN VALUE" for one that this reader does not know.
std::string name_in(std::span<const std::string_view> names, int64_t value, std::string_view noun);

using symbols::base_name;
std::string ranks_phrase(std::vector<int> ranks);  // "rank 3", "ranks 0-2, 5"; a long list is cut
std::string rank_phrase(int rank);
std::string counted(uint64_t count, std::string_view noun);        // "1 rank", "7 ranks"
std::string size_phrase(uint64_t bytes);                           // "512 bytes", "1.5 GiB"
std::string duration_phrase(int64_t nanoseconds);                  // "12 ms", "3 min"
std::string site_phrase(const std::optional<SourceSite>& site);    // "train.py:88 in step", or "not observed"
std::string site_identity(const std::optional<SourceSite>& site);  // for Finding::identity: no folder
std::string signal_name(int number);                               // "SIGSEGV"
std::string nccl_version_phrase(int version);                      // "2.28.9"

std::string incident_name(format::IncidentKind kind);                           // "nccl_error"
std::string operation_name(format::Operation operation);                        // "all-reduce"
std::string datatype_name(int32_t datatype);                                    // "float32"
std::string reduction_name(int32_t reduction);                                  // "sum"
std::string collective_name(const format::Collective& collective);              // "all-reduce 9042"
std::string collective_signature(const format::Collective& collective);         // "all-reduce of 1024 float32 (sum)"
std::string stream_label(const dossier::Process& process, uint32_t stream_id);  // "default", "stream 3"

// Makes a finding about one call: its stream, the line "operation", and "collective" in the JSON.
void note_collective(const dossier::Process& process, const format::Collective& collective, Finding& finding);
std::vector<Detail> collective_details(const format::Collective& collective);

}  // namespace ncclguard::diagnosis
