#include "report/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ncclguard/vendor/nvml.h"
#include "report/printable.h"
#include "symbols/symbolizer.h"

namespace ncclguard::report {

std::string name_in(std::span<const std::string_view> names, int64_t value, std::string_view noun) {
  const bool known = value >= 0 && value < std::ssize(names);
  return known ? std::string(names[static_cast<size_t>(value)]) : fmt::format("{} {}", noun, value);
}

std::string ranks_phrase(std::vector<int> ranks) {
  constexpr int kMostRanges = 6;
  std::erase(ranks, dossier::kNoRank);
  ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  if (ranks.empty()) return "a process of unknown rank";
  std::string phrase = ranks.size() == 1 ? "rank " : "ranks ";
  size_t first = 0;
  for (int ranges = 0; first < ranks.size() && ranges < kMostRanges; ++ranges) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    phrase += fmt::format("{}{}", ranges == 0 ? "" : ", ", ranks[first]);
    if (last > first) phrase += fmt::format("{}{}", last == first + 1 ? ", " : "-", ranks[last]);
    first = last + 1;
  }
  return first == ranks.size() ? phrase : fmt::format("{} and {} more", phrase, ranks.size() - first);
}

std::string seen_phrase(const Attempt& attempt) {
  std::string phrase = fmt::format("{} of {}", attempt.ranks_seen(), counted(attempt.ranks_expected, "rank"));
  if (!attempt.missing_ranks.empty()) phrase += fmt::format(" (not observed: {})", ranks_phrase(attempt.missing_ranks));
  return phrase;
}

std::string nodes_phrase(const Places& places) {
  std::set<std::string_view> nodes;
  for (const Place& place : places) {
    if (place.process != nullptr) nodes.insert(place.process->node());
  }
  return fmt::to_string(fmt::join(nodes, ","));
}

std::string counted(uint64_t count, std::string_view noun) {
  const bool hisses = noun.ends_with("ch") || noun.ends_with("s");
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : hisses ? "es" : "s");
}

std::string size_phrase(uint64_t bytes) {
  constexpr uint64_t kStep = 1024;
  if (bytes < 10 * kStep) return counted(bytes, "byte");
  constexpr std::array<std::string_view, 6> kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double scaled = static_cast<double>(bytes) / kStep;
  size_t unit = 0;
  for (; scaled >= kStep; ++unit) scaled /= kStep;
  return fmt::format("{:.4g} {}", scaled, kUnits.at(unit));
}

std::string duration_phrase(Nanos duration) {
  const auto nanoseconds = static_cast<int64_t>(duration);
  struct Unit {
    std::string_view name;
    int64_t length;
  };
  constexpr std::array<Unit, 5> kUnits{
      {{"days", 86'400 * kSecond}, {"h", 3600 * kSecond}, {"min", 60 * kSecond}, {"s", kSecond}, {"ms", 1'000'000}}};
  for (const Unit& unit : kUnits) {
    if (nanoseconds >= 2 * unit.length) return fmt::format("{} {}", nanoseconds / unit.length, unit.name);
  }
  return fmt::format("{} us", std::max<int64_t>(nanoseconds, 0) / 1000);
}

std::string pace_phrase(const format::Pace& pace) {
  const Nanos length = Nanos{pace.length} * 1000;
  return fmt::format("{} finished{}", pace.steps, length != 0 ? ", at " + duration_phrase(length) + " each" : "");
}

std::string throttling_phrase(uint64_t reasons) {
  if ((reasons & vendor::kTooHot) != 0) return "slowed down by heat";
  return (reasons & vendor::kHardwareSlowdown) != 0 ? "slowed down by its power supply or heat" : "";
}

std::string hex(uint64_t value) { return fmt::format("{:#x}", value); }

std::string joined(const std::vector<std::string>& parts) { return fmt::to_string(fmt::join(parts, "; ")); }

std::string site_phrase(const std::optional<SourceLine>& site) {
  if (!site) return "not observed";
  const std::string place = site->line > 0 ? fmt::format("{}:{}", site->file, site->line) : site->file;
  return place.empty() || site->function.empty() ? place + site->function : place + " in " + site->function;
}

std::string brief(const SourceLine& site) {
  return site.line > 0 ? fmt::format("{}:{}", symbols::base_name(site.file), site.line) : site.function;
}

std::string site_line(const Job& job, const Process& process, format::Site site) {
  const symbols::CallSite resolved = job.symbolizer.resolve(process, site);
  const std::string line =
      site_phrase(job.site(process, site)) + (resolved.source.empty() ? "" : ":  " + resolved.source);
  return resolved.note.empty() ? line : fmt::format("{} ({})", line, resolved.note);
}

std::string inside_line(const Job& job, const Process& process, format::Site site) {
  const std::optional<symbols::SourceFrame> frame = job.symbolizer.resolve(process, site).inside;
  if (!frame) return {};
  const std::string source = job.symbolizer.source(process, *frame);
  return fmt::format("{}:{} in {}{}{}", sites::within_packages(frame->file), frame->line, frame->function,
                     source.empty() ? "" : ":  ", source);
}

std::string stack_lines(const std::optional<SourceSite>& site) {
  if (!site) return {};
  std::string lines;
  for (const SourceLine& frame : site->stack) lines += (lines.empty() ? "" : "\n") + printable(site_phrase(frame));
  return lines;
}

std::string first_line(std::string_view text) {
  constexpr size_t kLongest = 300;
  const size_t start = std::min(text.find_first_not_of("\n "), text.size());
  return std::string(text.substr(start, std::min(text.find('\n', start) - start, kLongest)));
}

std::string standstill_phrase(const std::vector<Activity>& all) {
  std::vector<int> waiting;
  std::vector<int> awaited;
  Nanos longest_wait = 0;
  Nanos idle = ~Nanos{0};
  for (const Activity& it : all) {
    if (it.holds_up_others()) awaited.push_back(it.rank);
    if (it.is_alive()) idle = std::min(idle, it.idle);
    if (it.state != State::kWaiting) continue;
    waiting.push_back(it.rank);
    longest_wait = std::max(longest_wait, it.idle);
  }
  if (waiting.empty()) return "no rank has made progress for " + duration_phrase(idle);
  return fmt::format("{} {} waited {}{}", ranks_phrase(waiting), waiting.size() == 1 ? "has" : "have",
                     duration_phrase(longest_wait), awaited.empty() ? "" : " for " + ranks_phrase(awaited));
}

std::string end_phrase(const Process& process) {
  const format::Process& self = process.self;
  const bool exiting = self.ending == format::Ending::kExiting;
  if (process.live) return exiting ? fmt::format("is exiting with status {}", self.status) : "is running";
  if (process.dismissed) return "was stopped by its own job";
  const int signal = heeded_notice(process).signal;
  const std::string caught = signal != 0 ? fmt::format("caught {} and ", signal_name(signal)) : "";
  if (exiting) return fmt::format("{}began to exit with status {}", caught, self.status);
  if (self.ending == format::Ending::kExited) return fmt::format("{}exited with status {}", caught, self.status);
  if (self.ending == format::Ending::kSignaled) return "died by " + signal_name(self.status);
  if (end_of(process) == End::kCrashed) return "was ended by a sanitizer";
  if (end_of(process) != End::kVanished) return "was running when its record was written";
  return (self.flags & format::kMayExitUnseen) != 0 ? "ended without a record of how" : "was killed without warning";
}

std::string nccl_result_name(int code) {
  const bool known = code >= 0 && code < std::ssize(vendor::kNcclResults);
  return known ? vendor::kNcclResults[code].name : fmt::format("NCCL result {}", code);
}

std::string incident_name(IncidentKind kind) {
  constexpr std::array<std::string_view, 9> kNames{"fault", "device_assert", "nccl_error", "breach",    "stall",
                                                   "abort", "signal",        "exception",  "cuda_error"};
  return name_in(kNames, static_cast<int64_t>(kind), "incident");
}

std::string operation_name(Operation operation) {
  constexpr std::array<std::string_view, 13> kNames{
      "all-reduce", "broadcast", "reduce",  "all-gather", "reduce-scatter", "all-to-all", "gather",
      "scatter",    "send",      "receive", "put-signal", "signal",         "wait-signal"};
  return name_in(kNames, static_cast<int64_t>(operation), "operation");
}

std::string datatype_name(int32_t datatype) {
  constexpr std::array<std::string_view, 12> kNames{"int8",    "uint8",    "int32",       "uint32",
                                                    "int64",   "uint64",   "float16",     "float32",
                                                    "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
  return name_in(kNames, datatype, "type");
}

std::string reduction_name(int32_t reduction) {
  constexpr std::array<std::string_view, 5> kNames{"sum", "product", "max", "min", "average"};
  return reduction == format::kUserReduction ? "user-made" : name_in(kNames, reduction, "reduction");
}

std::string collective_name(const Collective& collective) {
  const std::string operation = operation_name(collective.operation);
  return collective.number == 0 ? operation : fmt::format("{} {}", operation, collective.number);
}

std::string collective_signature(const Collective& collective) {
  std::string phrase = fmt::format("{} of {} {}", operation_name(collective.operation), collective.count,
                                   datatype_name(collective.datatype));
  if (collective.reduction != format::kNoReduction)
    phrase += fmt::format(" ({})", reduction_name(collective.reduction));
  if (collective.peer < 0) return phrase;
  return fmt::format("{}, {} {}", phrase, is_collective(collective) ? "root" : "peer", collective.peer);
}

std::string stream_label(const Process& process, uint32_t stream_id) {
  if (stream_id == 0) return {};
  const format::Stream* stream = process.stream(stream_id);
  if (stream != nullptr && (stream->flags & format::kDefaultStream) != 0) return "default";
  if (stream != nullptr && (stream->flags & format::kOverflowStream) != 0) return "untracked streams";
  const bool per_thread = stream != nullptr && (stream->flags & format::kPerThreadStream) != 0;
  return fmt::format("{}stream {}", per_thread ? "per-thread " : "", stream_id);
}

}  // namespace ncclguard::report
