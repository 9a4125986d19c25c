// Python exceptions, want of GPU memory, and CUDA errors that are not sticky.
#include <cmath>

#include "analysis/facts.h"
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

using format::Exception;
using vendor::Remedy;

constexpr size_t kMostCauses = 3;

std::string exception_phrase(const Process& process, const Exception& exception) {
  const std::string text = first_line(process.text(exception.message));
  return fmt::format("{}{}{}", process.text(exception.type), text.empty() ? "" : ": ", text);
}

Details exception_details(const Process& process, const Exception& exception, const std::string& key) {
  return {{key + ".type", process.text(exception.type)}, {key + ".message", process.text(exception.message)}};
}

std::string with_place(const Job& job, const Process& process, const Exception& exception) {
  const std::optional<SourceSite> site = job.site(process, exception.site);
  return exception_phrase(process, exception) + (site ? ", at " + brief(*site) : "");
}

void note_causes(const Job& job, const Process& process, const Exception& exception, Description& out) {
  out.add(exception_details(process, exception, "exception"));
  size_t count = 0;
  for (const Exception* it = cause_of(process, exception); it != nullptr; it = cause_of(process, *it), ++count) {
    out.add(exception_details(process, *it, fmt::format("causes.{}", count)));
    if (count < kMostCauses)
      out.line(has(*it, format::kOnlyContext) ? "handling" : "caused by", with_place(job, process, *it));
  }
}

// For a failure that its exception only reports.
void note_exception(const Job& job, const HostFailure& failure, Description& out) {
  if (failure.exception == nullptr) return out.line("then", "it " + end_phrase(*failure.process));
  out.add(exception_details(*failure.process, *failure.exception, "exception"));
  const std::optional<SourceSite> site = job.site(*failure.process, failure.exception->site);
  out.line("raised",
           fmt::format("{}{}", failure.process->text(failure.exception->type), site ? ", at " + brief(*site) : ""));
}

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
    if (parts.size() <= kMostCauses) parts.push_back(part);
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

const char* remedy_phrase(Remedy remedy) {
  switch (remedy) {
      // clang-format off
    case Remedy::kArguments: return "check the sizes, pointers and handles that this call is given, and that they belong to the current GPU";
    case Remedy::kShape: return "launch it with a grid, block and shared memory within the GPU's limits; a grid's y and z may be 65,535 at most";
    case Remedy::kRebuild: return "rebuild or reinstall that code for this GPU's compute capability; for a PyTorch extension, set TORCH_CUDA_ARCH_LIST";
    case Remedy::kDriver: return "the driver does not fit this CUDA code, or has not started; run `ncclguard doctor` on the node";
    case Remedy::kDevices: return "check that each rank can see and use its GPU: the number of ranks for each node, CUDA_VISIBLE_DEVICES, the compute mode";
    case Remedy::kPinnedMemory: return "the call found no memory; if it pins host memory, pin less or give the job more";
    case Remedy::kCapture: return "move that call out of the capture. If another thread made it, capture in thread_local mode, or pause that thread";
    case Remedy::kUnknown: break;
      // clang-format on
  }
  return "look up that error in the documentation of the call; no kernel faulted";
}

Remedy remedy_of(int code, const format::CudaError* error) {
  const bool is_launch = error != nullptr && error->kernel != 0 && code <= vendor::kCudaInvalidValue;
  return is_launch ? Remedy::kShape : vendor::passing_error(code).remedy;
}

std::string error_phrase(int code) {
  const char* text = vendor::passing_error(code).text;
  return text != nullptr ? fmt::format("error {} ({})", code, text) : fmt::format("error {}", code);
}

void note_call(const Job& job, const Process& process, const format::CudaError& error, Description& out) {
  const auto& [grid, block, padding, shared] = error.shape;
  if (error.kernel != 0) {
    out.line("kernel",
             symbols::short_name(process.text(error.kernel)) +
                 (block[0] == 0 ? ""
                                : fmt::format("   grid {}, block {}, {} of shared memory", fmt::join(grid, "x"),
                                              fmt::join(block, "x"), size_phrase(shared))));
  }
  note_site(job, process, error.kernel != 0 ? "launched" : "called", error.site, out);
  out.line("reason", std::string(process.text(error.reason)));
  if (error.tid != 0 && error.tid != process.self.pid)
    out.line("thread", fmt::format("tid {}, not the main thread", error.tid));
  if (error.call != 0) out.add({{"call", process.text(error.call)}});
}

}  // namespace

void note_last_exception(const Job& job, const Process& process, Description& out) {
  const Exception* last = last_exception(process);
  const auto ended_a_thread = std::find_if(process.exceptions.rbegin(), process.exceptions.rend(),
                                           [](const Exception& it) { return has(it, format::kEndedThread); });
  if (ended_a_thread != process.exceptions.rend())
    out.line("exception", "one of its threads had died of " + with_place(job, process, *ended_a_thread));
  if (last == nullptr || has(*last, format::kEndedThread)) return;
  out.line("exception", fmt::format("{} {}", has(*last, format::kBeingHandled) ? "it was handling" : "it had met",
                                    with_place(job, process, *last)));
}

void describe(const Job& job, const PythonException& found, Description& out) {
  const Process& process = *found.failure->process;
  const Exception& exception = *found.failure->exception;
  out.summary = exception_phrase(process, exception);
  if (const Exception* member = cause_of(process, exception);
      member != nullptr && process.text(exception.type).ends_with("ExceptionGroup"))
    out.summary += ", the first: " + exception_phrase(process, *member);
  note_site(job, process, "raised", exception.site, out);
  note_causes(job, process, exception, out);
  const End end = end_of(process);
  const bool hangs = end != End::kFailed && end != End::kFinished && process.main_thread &&
                     process.main_thread->time > exception.time + kSecond;
  if (hangs) out.line("then", "its clean-up hung at " + site_line(job, process, standing_site(process)));
  if (!hangs && !has(exception, format::kUncaught))
    out.line("then", "the program caught it, and the process " + end_phrase(process));
  out.next = "start from that line; the JSON and `ncclguard dump` have the whole traceback";
}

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

void describe(const Job& job, const CudaError& found, Description& out) {
  const HostFailure& failure = *found.failure;
  const Process& process = *failure.process;
  const Remedy remedy = remedy_of(failure.code, failure.error);
  if (failure.error == nullptr) {
    out.summary = first_line(process.text(failure.exception->message));
    note_site(job, process, "called", found.stack, out);
  } else {
    const bool broke_capture = remedy == Remedy::kCapture && failure.code != vendor::kCaptureInvalidated;
    out.summary =
        fmt::format("{}{} {} {}", process.text(failure.error->call),
                    found.kernel.empty() ? "" : " of " + symbols::short_name(process.text(failure.error->kernel)),
                    broke_capture ? "broke a graph capture, with" : "failed with", error_phrase(failure.code));
    note_call(job, process, *failure.error, out);
  }
  if (const format::Context* gpu = gpu_of({.process = &process}); gpu != nullptr && remedy == Remedy::kRebuild) {
    const uint32_t capability = gpu->compute_capability;
    out.line(
        "GPU",
        fmt::format("{}{}, first on {}", process.text(gpu->name),
                    capability != 0 ? fmt::format(", compute capability {}.{}", capability / 10, capability % 10) : "",
                    rank_phrase(job.attempt.rank_of(process))));
  }
  note_exception(job, failure, out);
  out.next = remedy_phrase(remedy);
}

void describe(const Job& job, const SkippedKernel& found, Description& out) {
  const Process& process = *found.where.front().process;
  const format::CudaError& error = found.error;
  out.summary = fmt::format("the driver refused to run {}{}{}{}", symbols::short_name(process.text(error.kernel)),
                            found.site ? " at " + brief(*found.site) : "",
                            error.repeats != 0 ? fmt::format(", {} times", error.repeats + uint64_t{1}) : "",
                            error.code != 0 ? ", with " + error_phrase(error.code) : "");
  note_call(job, process, error, out);
  out.next = fmt::format("unless the program checked and made up for it, that kernel's output is stale: {}",
                         remedy_phrase(remedy_of(error.code, &error)));
}

}  // namespace ncclguard::report
