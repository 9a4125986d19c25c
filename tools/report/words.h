// The words that findings and views share for what journals hold.
#pragma once

#include <span>

#include "analysis/activity.h"
#include "symbols/files.h"

namespace ncclguard::report {

using namespace diagnosis;

// The name at `value`, or "NOUN VALUE" for one that this reader does not know.
std::string name_in(std::span<const std::string_view> names, int64_t value, std::string_view noun);

std::string ranks_phrase(std::vector<int> ranks);  // "rank 3", "ranks 0-2, 5"; a long list is cut
template <class Item>
std::string ranks_phrase(const std::vector<Item>& items) requires requires(Item item) {
  item.rank;
}
{ return ranks_phrase(ranks_of(items)); }
inline std::string rank_phrase(int rank) { return ranks_phrase(std::vector{rank}); }
std::string seen_phrase(const Attempt& attempt);             // "3 of 4 ranks (not observed: rank 2)"
std::string nodes_phrase(const Places& places);              // each once, with commas
std::string counted(uint64_t count, std::string_view noun);  // "1 rank", "7 ranks"
std::string size_phrase(uint64_t bytes);                     // "512 bytes", "1.5 GiB"
std::string duration_phrase(Nanos duration);                 // "12 ms", "3 min"; a difference below 0 reads as 0
std::string pace_phrase(const format::Pace& pace);           // "412 finished, at 266 ms each"
std::string throttling_phrase(uint64_t reasons);             // empty for those of normal running
std::string hex(uint64_t value);
std::string joined(const std::vector<std::string>& parts);  // with semicolons
inline std::string or_not_observed(std::string_view text) { return std::string(text.empty() ? "not observed" : text); }

std::string site_phrase(const std::optional<SourceLine>& site);  // "train.py:88 in step", or "not observed"
std::string brief(const SourceLine& site);                       // "train.py:88"
// "train.py:88 in step:  cache[slot] = y", with what must be said about how it was taken. Reads the process's history.
std::string site_line(const Job& job, const Process& process, format::Site site);
// The same for the frame within the site that tells what was being done, or nothing.
std::string inside_line(const Job& job, const Process& process, format::Site site);
std::string stack_lines(const std::optional<SourceSite>& site);  // a frame to a line, innermost first
std::string first_line(std::string_view text);                   // cut if it is long

// "ranks 0, 2 have waited 12 s for rank 1", or "no rank has made progress for 12 s".
std::string standstill_phrase(const std::vector<Activity>& all);

std::string end_phrase(const Process& process);                        // "exited with status 1"
std::string nccl_result_name(int code);                                // "ncclInternalError"
std::string incident_name(IncidentKind kind);                          // "nccl_error"
std::string operation_name(Operation operation);                       // "all-reduce"
std::string datatype_name(int32_t datatype);                           // "float32"
std::string reduction_name(int32_t reduction);                         // "sum"
std::string collective_name(const Collective& collective);             // "all-reduce 9042"
std::string collective_signature(const Collective& collective);        // "all-reduce of 1024 float32 (sum)"
std::string stream_label(const Process& process, uint32_t stream_id);  // "default", "stream 3"

}  // namespace ncclguard::report
