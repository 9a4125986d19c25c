// Each rule's findings have a describe() here, which gives their summary, lines, details and next step.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "report/description.h"
#include "rules/rules.h"
#include "symbols/names.h"

namespace ncclguard::report {

#define RULE(rule, kind, standing, exceptions) \
  void describe(const Job& job, const decltype(rule(job))::value_type& found, Description& out);
#include "verdict/table.def"

Details collective_details(const Collective& call);
// Makes the finding one about that call, in the JSON and in the pictures.
void name_collective(const Collective& call, Description& out);
// Adds the site under that label, and the line "inside" where a frame within it tells more.
void note_site(const Job& job, const Process& process, std::string_view label, format::Site site, Description& out);
// Adds the lines "idle" and "stood at", for a job that is live or was cancelled.
void note_pause(const Job& job, Description& out);
// For a live job that has stood still for much longer than a step takes, who waits for whom; else empty.
std::string long_wait_phrase(const Job& job);
// Adds the line "raised" for the exception that reported the failure, or "then" where there was none.
void note_exception(const Job& job, const HostFailure& failure, Description& out);
// Adds the line "exception" for one that the process printed or is handling.
void note_last_exception(const Job& job, const Process& process, Description& out);
// Adds the line "memory" if an allocation had failed by then: a program that catches that skips its batch.
void note_failed_allocation(const Job& job, const Place& place, Nanos by, Description& out);
// Adds the line "last call": how far the rank had got.
void note_last_collective(const Job& job, const Process& process, Description& out);

std::string wait_name(const Wait& wait);  // "all-reduce 9042"
// What the absent ranks have yet to do: "all-reduce 9042", "the other side of rank 2's receive 7".
std::string awaited_call(const Wait& wait);

}  // namespace ncclguard::report
