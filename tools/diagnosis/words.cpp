#include "diagnosis/words.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace ncclguard::diagnosis {

std::string name_in(std::span<const std::string_view> names, int64_t value, std::string_view noun) {
  const bool known = value >= 0 && value < std::ssize(names);
  return known ? std::string(names[static_cast<size_t>(value)]) : fmt::format("{} {}", noun, value);
}

std::string ranks_phrase(std::vector<int> ranks) {
  constexpr int kMostRanges = 6;
  std::erase(ranks, dossier::kNoRank);
  std::sort(ranks.begin(), ranks.end());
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

std::string rank_phrase(int rank) { return ranks_phrase({rank}); }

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

std::string duration_phrase(int64_t nanoseconds) {
  struct Unit {
    std::string_view name;
    int64_t length;
  };
  constexpr int64_t kSecond = dossier::kSecond;
  constexpr std::array<Unit, 5> kUnits{
      {{"days", 86'400 * kSecond}, {"h", 3600 * kSecond}, {"min", 60 * kSecond}, {"s", kSecond}, {"ms", 1'000'000}}};
  for (const Unit& unit : kUnits) {
    if (nanoseconds >= 2 * unit.length) return fmt::format("{} {}", nanoseconds / unit.length, unit.name);
  }
  return fmt::format("{} us", std::max<int64_t>(nanoseconds, 0) / 1000);
}

std::string site_phrase(const std::optional<SourceSite>& site) {
  if (!site) return "not observed";
  const std::string place = site->line > 0 ? fmt::format("{}:{}", site->file, site->line) : site->file;
  return place.empty() || site->function.empty() ? place + site->function : place + " in " + site->function;
}

std::string site_identity(const std::optional<SourceSite>& site) {
  return site ? fmt::format("{}:{}:{}", base_name(site->file), site->line, site->function) : "";
}

std::string signal_name(int number) {
  constexpr std::array<std::string_view, 26> kNames{
      "signal 0", "SIGHUP",  "SIGINT",  "SIGQUIT", "SIGILL",  "SIGTRAP", "SIGABRT", "SIGBUS",    "SIGFPE",
      "SIGKILL",  "SIGUSR1", "SIGSEGV", "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT", "SIGCHLD",
      "SIGCONT",  "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG",  "SIGXCPU", "SIGXFSZ"};
  return name_in(kNames, number, "signal");
}

std::string nccl_version_phrase(int version) {
  if (version <= 0) return "not observed";
  return fmt::format("{}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

std::string incident_name(format::IncidentKind kind) {
  constexpr std::array<std::string_view, 7> kNames{"fault", "device_assert", "nccl_error", "breach",
                                                   "stall", "abort",         "signal"};
  return name_in(kNames, static_cast<int64_t>(kind), "incident");
}

std::string operation_name(format::Operation operation) {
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

std::string collective_name(const format::Collective& collective) {
  const std::string operation = operation_name(collective.operation);
  return collective.number == 0 ? operation : fmt::format("{} {}", operation, collective.number);
}

std::string collective_signature(const format::Collective& collective) {
  std::string phrase = fmt::format("{} of {} {}", operation_name(collective.operation), collective.count,
                                   datatype_name(collective.datatype));
  if (collective.reduction != format::kNoReduction)
    phrase += fmt::format(" ({})", reduction_name(collective.reduction));
  if (collective.peer < 0) return phrase;
  return fmt::format("{}, {} {}", phrase, collective.operation < format::Operation::kSend ? "root" : "peer",
                     collective.peer);
}

std::string stream_label(const dossier::Process& process, uint32_t stream_id) {
  if (stream_id == 0) return {};
  const format::Stream* stream = process.stream(stream_id);
  if (stream != nullptr && (stream->flags & format::kDefaultStream) != 0) return "default";
  const bool per_thread = stream != nullptr && (stream->flags & format::kPerThreadStream) != 0;
  return fmt::format("{}stream {}", per_thread ? "per-thread " : "", stream_id);
}

std::vector<Detail> collective_details(const format::Collective& collective) {
  std::vector<Detail> details{{"collective.operation", operation_name(collective.operation)},
                              {"collective.number", static_cast<int64_t>(collective.number)},
                              {"collective.count", static_cast<int64_t>(collective.count)},
                              {"collective.datatype", datatype_name(collective.datatype)}};
  if (collective.reduction != format::kNoReduction) {
    details.push_back({"collective.reduction", reduction_name(collective.reduction)});
  }
  if (collective.peer >= 0) details.push_back({"collective.peer", int64_t{collective.peer}});
  return details;
}

void note_collective(const dossier::Process& process, const format::Collective& collective, Finding& finding) {
  finding.stream = stream_label(process, collective.stream);
  const char* layout = (collective.flags & format::kInPlace) != 0 ? ", in place" : "";
  finding.evidence.push_back({"operation", collective_signature(collective) + layout});
  for (Detail& detail : collective_details(collective)) finding.details.push_back(std::move(detail));
}

}  // namespace ncclguard::diagnosis
