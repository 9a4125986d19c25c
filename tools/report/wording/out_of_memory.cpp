// A GPU allocation that failed.
#include <cmath>

#include "analysis/facts.h"
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

constexpr size_t kMostUsers = 4;

// "Tried to allocate 97.66 GiB". An allocator asks the driver for another size, or for piece after piece.
uint64_t size_asked_for(std::string_view words) {
  for (const std::string_view phrase : vendor::kSizeAskedFor) {
    const size_t at = words.find(phrase);
    if (at == std::string_view::npos) continue;
    std::string rest(words.substr(at + phrase.size()));
    std::erase(rest, ',');
    char* unit = nullptr;
    const double number = std::strtod(rest.c_str(), &unit);
    const size_t power = std::string_view("KMGT").find(unit[*unit == ' ' ? 1 : 0]) + 1;
    const double bytes = std::ldexp(number, static_cast<int>(10 * power));
    if (bytes > 0 && bytes < 0x1p63) return static_cast<uint64_t>(bytes);
  }
  return 0;
}

void note_other_processes(const Place& place, Description& out) {
  const Process& process = *place.process;
  const std::vector<Pair> users = pairs(fact_text(process, gpu_key(gpu_uuid(place), fact::kProcesses)));
  // The first release listed them only at the start.
  if (users.empty() || !process.records_the_host()) return out.line("GPU users", "not observed");
  if (users.size() == 1) return out.line("GPU users", "no other process");
  std::multimap<uint64_t, std::string, std::greater<>> largest_first;
  for (const auto& [pid, used] : users) {
    const uint64_t bytes = leading_number(used).value_or(0);
    const bool is_own = leading_number(pid) == process.self.pid;
    largest_first.emplace(
        bytes, fmt::format("{} {}", is_own ? "this process" : fmt::format("pid {}", pid), size_phrase(bytes)));
  }
  std::vector<std::string> parts;
  for (const auto& [bytes, part] : largest_first) {
    if (parts.size() < kMostUsers) parts.push_back(part);
  }
  out.line("GPU users", fmt::format("{} processes: {}", users.size(), joined(parts)));
  out.add({{"memory.processes", users.size()}});
}

void note_holders(const Job& job, const Process& process, const format::OutOfMemory& memory, Description& out) {
  size_t count = 0;
  for (const format::Holder& holder : memory.holders) {
    if (holder.bytes == 0) break;
    const std::optional<SourceSite> site = job.site(process, holder.site);
    const std::string place = site && site->inside ? site_phrase(site->inside) : site_line(job, process, holder.site);
    out.line(count == 0 ? "held by" : "",
             fmt::format("{} in {} from {}", size_phrase(holder.bytes), counted(holder.count, "allocation"), place));
    const std::string key = fmt::format("memory.holders.{}.", count++);
    const SourceLine line = site ? site->inside.value_or(*site) : SourceLine{};
    out.add({{key + "bytes", holder.bytes},
             {key + "site.file", line.file},
             {key + "site.line", line.line},
             {key + "site.function", line.function}});
  }
}

}  // namespace

void describe(const Job& job, const OutOfMemory& found, Description& out) {
  const HostFailure& failure = *found.failure;
  const Process& process = *failure.process;
  const format::OutOfMemory memory = failure.memory.value_or(format::OutOfMemory{});
  const uint64_t said = failure.exception != nullptr ? size_asked_for(words_of(process, *failure.exception)) : 0;
  // The driver's figure is exact, where it is the same request.
  const bool is_exact =
      !has(memory, format::kAtLeast) && memory.bytes > said - said / 100 && memory.bytes < said + said / 100;
  const uint64_t bytes = said == 0 || is_exact ? memory.bytes : said;
  const bool at_least =
      said == 0 && (has(memory, format::kAtLeast) || (!process.records_the_host() && bytes <= (20 << 20)));
  out.summary = bytes == 0
                    ? "a GPU allocation failed"
                    : fmt::format("an allocation of {}{} failed", at_least ? "at least " : "", size_phrase(bytes));
  if (bytes != 0) out.add({{"failed_allocation.bytes", bytes}});
  note_site(job, process, "asked at", found.stack, out);
  if (memory.total != 0) {
    out.summary += fmt::format(", with {} of {} free", size_phrase(memory.free), size_phrase(memory.total));
    out.add({{"memory.free_bytes", memory.free}, {"memory.total_bytes", memory.total}});
  } else if (failure.memory && memory.bytes == 0) {
    out.summary += ": the program's own allocator refused it, and did not ask the driver";
  }
  if (memory.held != 0) {
    out.line("held", size_phrase(memory.held) + " by this process's allocations, cached blocks included");
    out.add({{"memory.held_bytes", memory.held}});
  }
  note_holders(job, process, memory, out);
  note_other_processes(place_of(job.attempt, process, memory.context), out);
  note_exception(job, failure, out);
  const uint64_t elsewhere = memory.total - std::min(memory.total, memory.free + memory.held);
  out.next = memory.total != 0 && bytes > memory.total / 2
                 ? "that one request is too large: look at the batch or the shape behind it"
             : elsewhere > memory.total / 4 && elsewhere > bytes
                 ? fmt::format("{} is in use outside this process's allocations: look for other processes on that GPU",
                               size_phrase(elsewhere))
                 : "use a smaller batch, or hold less; start from the lines that hold the most";
}

}  // namespace ncclguard::report
