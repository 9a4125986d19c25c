// Damaged buffers, differing results and NaN.
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

void note_call(const Job& job, const Process& process, const Collective& call, Description& out) {
  out.stream = stream_label(process, call.stream);
  out.line("operation", collective_signature(call) + ((call.flags & format::kInPlace) != 0 ? ", in place" : ""));
  note_site(job, process, "called", call.site, out);
  name_collective(call, out);
}

void add_launches(const Job& job, const Place& place, const Launches& launches, const std::string& reason,
                  Description& out) {
  constexpr size_t kMostCandidates = 8;
  const Process& process = *place.process;
  std::set<std::pair<format::Text, format::Site>> listed;
  for (const Launch* launch : launches) {
    if (listed.size() == kMostCandidates || !listed.emplace(launch->name, launch->site).second) continue;
    const std::string_view name = process.text(launch->name);
    const std::string stream = stream_label(process, launch->stream);
    const std::optional<SourceSite> site = job.site(process, launch->site);
    out.candidates.push_back({place.rank,
                              fmt::format("{} on {}, from {}", name.empty() ? "a launch" : symbols::short_name(name),
                                          stream, site_phrase(site)),
                              reason,
                              site,
                              {{"launch", launch->ordinal}},
                              symbols::demangle(name),
                              stream,
                              launch});
  }
}

// The summary and the next step.
std::pair<std::string, std::string> explain(const format::Breach& breach, const std::string& buffer,
                                            const std::string& operation) {
  switch (breach.kind) {
    case format::BreachKind::kTooSmall:
      return {fmt::format("{} needs {} bytes, and {} are there", buffer, breach.bytes, breach.available),
              "allocate the buffer for all that the operation moves, or correct its count"};
    case format::BreachKind::kFreed:
      return {buffer + " lies in memory that was freed", "keep the buffer alive until the operation has finished"};
    case format::BreachKind::kOverlap:
      return {fmt::format("the input and output of {} overlap, and not in the way that NCCL allows", operation),
              "use separate buffers, or the exact in-place layout"};
    case format::BreachKind::kRedZone:
      return {fmt::format("{} written at offset {} past the end of the {}-byte allocation that holds {}",
                          counted(breach.bytes, "byte"), breach.offset, breach.available, buffer),
              "check the bounds of the kernels that write this buffer; the collective only noticed it"};
    case format::BreachKind::kInputWritten:
      return {
          fmt::format("{} was written while the operation was pending, first seen at byte {}", buffer, breach.offset),
          "wait for the operation before its input is reused or freed"};
    case format::BreachKind::kStagingBand:
      return {fmt::format("{} written outside {}, at offset {}", counted(breach.bytes, "byte"), buffer, breach.offset),
              "check that all ranks pass the same count and type"};
    default:
      return {fmt::format("a guard band of {} was breached", buffer), "report with a newer ncclguard"};
  }
}

}  // namespace

void describe(const Job& job, const BufferBreach& found, Description& out) {
  const Place& place = found.where.front();
  const format::Breach& breach = found.incident->breach;
  const char* role = breach.buffer == format::BufferRole::kInput ? "input" : "output";
  const std::string operation = found.call != nullptr ? collective_name(*found.call) : "a collective";
  std::tie(out.summary, out.next) = explain(breach, fmt::format("the {} of {}", role, operation), operation);
  out.add({{"breach.check", found.check},
           {"breach.buffer", role},
           {"breach.address", hex(breach.address)},
           {"breach.offset", breach.offset},
           {"breach.bytes", breach.bytes},
           {"breach.available", breach.available},
           {"breach.repeats", found.incident->repeats}});
  if (found.call == nullptr) out.line("called", site_line(job, *place.process, found.incident->site));
  if (found.call != nullptr) note_call(job, *place.process, *found.call, out);
  const bool in_flight = breach.kind == format::BreachKind::kInputWritten;
  add_launches(job, place, found.suspects,
               in_flight ? "it ran meanwhile, with nothing to order it" : "it ran before the collective", out);
  if (in_flight && found.call != nullptr && found.suspects.empty())
    out.line("meanwhile", "no launch on another stream was observed");
  if (found.incident->repeats != 0) out.line("repeats", "seen " + counted(found.incident->repeats, "more time"));
}

void describe(const Job& job, const DifferingOutputs& found, Description& out) {
  constexpr size_t kMostSides = 3;
  out.summary = collective_name(*found.shown.call) + " gave the ranks different results";
  out.next =
      "wait for the operation before its buffer is written; NCCLGUARD_CANARY=strict names the rank that writes it, and "
      "if none does, suspect the transport";
  out.add({{"breach.check", "outputs_differ"}});
  note_call(job, *found.shown.member->process, *found.shown.call, out);
  std::vector<std::string> sides;
  for (const Side& side : found.sides) {
    if (sides.size() <= kMostSides) sides.push_back(sides.size() < kMostSides ? ranks_phrase(side) : "...");
  }
  out.line("results", fmt::format("{} different ones: {}", found.sides.size(), fmt::join(sides, " | ")));
  out.line("compared",
           fmt::format("{} of this kind agreed, {} differed", found.comparison.agreed, found.comparison.differed));
  for (const auto& [place, launches] : found.concurrent) {
    add_launches(job, place, launches,
                 fmt::format("it ran meanwhile on {}, with nothing to order it", rank_phrase(place.rank)), out);
  }
}

void describe(const Job& job, const NonfiniteInput& found, Description& out) {
  out.summary =
      fmt::format("the input of {} held NaN, and NaNs go on to the last record", collective_name(*found.call));
  out.add({{"nan_offset", found.call->nan_offset}});
  note_call(job, *found.process, *found.call, out);
  out.line("NaN", fmt::format("at byte {} of the input", found.call->nan_offset));
  out.next =
      "look at that rank's batch and the step before it; if it recurs on the same GPU with other data, suspect the GPU";
  if (!found.where.empty()) return;
  out.line("origin", found.before_the_records ? "not observed: it lies before the oldest record"
                                              : "every rank that was seen had NaN at the same call");
  out.next = "look for what all ranks share: the learning rate, the loss, a checkpoint";
}

}  // namespace ncclguard::report
