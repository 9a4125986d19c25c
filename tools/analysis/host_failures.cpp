#include "analysis/host_failures.h"

#include <csignal>

#include "analysis/departures.h"
#include "analysis/pause.h"
#include "analysis/stalls.h"

namespace ncclguard::diagnosis {
namespace {

using format::CudaError;
using format::Exception;

// With these a program's own message speaks of a call that has just failed.
constexpr std::string_view kAboutCuda[] = {"CUDA", "cuda", "Cuda", "CUBLAS", "CUDNN", "cuDNN", "kernel", "launch"};
constexpr std::string_view kAboutMemory[] = {"memory", "alloc", "Alloc"};

bool breaks_a_capture(int code) { return vendor::passing_error(code).remedy == vendor::Remedy::kCapture; }

// A program's clean-up may come before its exception is seen, so only work shows that it had gone on.
template <class Error>
bool came_last(const Process& process, const Error& error) {
  return !format::went_on(error.work, format::work_count(process.coverage));
}

template <class Test>
const CudaError* newest_error(const Process& process, Test test) {
  const CudaError* newest = nullptr;
  for (const CudaError& error : process.cuda_errors) {
    if (test(error) && (newest == nullptr || error.time > newest->time)) newest = &error;
  }
  return newest;
}

// Every call after the one that broke a capture fails too.
const CudaError* root_of(const Process& process, const CudaError* error, int code) {
  if (code != vendor::kCaptureInvalidated) return error;
  const CudaError* breaker = newest_error(process, [&](const CudaError& it) {
    return it.code != code && breaks_a_capture(it.code) && (error == nullptr || it.time <= error->time) &&
           !format::went_on(it.work, error != nullptr ? error->work : format::work_count(process.coverage));
  });
  return breaker != nullptr ? breaker : error;
}

void blame_error(HostFailure& failure, const CudaError* error, int code) {
  failure.cause = HostCause::kCudaError;
  failure.error = root_of(*failure.process, error, code);
  failure.code = failure.error != nullptr ? failure.error->code : code;
}

std::optional<format::OutOfMemory> last_refusal(const Job& job, const Process& process) {
  if (process.records_the_host()) {
    const auto& memory = process.out_of_memory;
    return memory && !has(*memory, format::kRetried) && came_last(process, *memory) ? memory : std::nullopt;
  }
  if (job.attempt.processes.size() > kMaxSuspects) return std::nullopt;
  const format::Memory* failed = failed_allocation(process, process.last_seen());
  const std::vector<Launch>& launches = process.history().launches;
  if (failed == nullptr || last_call_time(process) > failed->time ||
      (!launches.empty() && launches.back().time > failed->time)) {
    return std::nullopt;
  }
  return format::OutOfMemory{.time = failed->time, .bytes = failed->bytes, .site = failed->site, .tid = failed->tid};
}

int code_in(std::string_view words) {
  for (const vendor::PassingError& error : vendor::kPassingErrors) {
    if (contains(words, error.text)) return error.code;
  }
  return 0;
}

void look_behind(const Job& job, const Exception& exception, HostFailure& failure) {
  const Process& process = *failure.process;
  const std::string words = words_of(process, exception);
  const auto explains = [&](const auto& error, const auto& topic) {
    const bool is_just_before = error.time <= exception.time && exception.time - error.time < format::kErrorToEnd;
    return is_just_before && mentions(words, topic) && !is_a_mistake(process.text(exception.type));
  };
  const int code = mentions(words, kAboutCuda) ? code_in(words) : 0;
  // The runtime calls a launch's invalid value an invalid configuration.
  const bool is_about_shape = vendor::passing_error(code).remedy == vendor::Remedy::kShape;
  const CudaError* named = newest_error(process, [&](const CudaError& it) {
    const bool fits = it.code == code || (is_about_shape && it.kernel != 0);
    return fits && (came_last(process, it) || (code != vendor::kCudaOutOfMemory && explains(it, kAboutCuda)));
  });
  const std::optional<format::OutOfMemory> memory = last_refusal(job, process);
  const bool was_refused = memory && explains(*memory, kAboutMemory) && mentions(words, kAboutCuda);
  if (named == nullptr && (mentions(words, vendor::kOutOfGpuMemory) || was_refused)) {
    failure.cause = HostCause::kOutOfMemory;
    failure.memory = memory;
    return;
  }
  if (named != nullptr || (code != 0 && mentions(words, vendor::kCudaCallFailed)))
    return blame_error(failure, named, code);
  const CudaError* last = newest_error(process, [&](const CudaError& it) {
    return !has(it, format::kProvoked) && came_last(process, it) && explains(it, kAboutCuda);
  });
  if (last != nullptr || mentions(words, vendor::kCudaCallFailed)) blame_error(failure, last, last ? last->code : 0);
}

// A native program prints the error and then exits or aborts, perhaps by way of a C++ exception.
std::optional<HostFailure> without_exception(const Job& job, const Process& process) {
  const Incident* crash = fatal_incident(process);
  const bool aborted = crash != nullptr && !is_by_sanitizer(*crash) && !is_giving_up(process, *crash) &&
                       (crash->kind == IncidentKind::kAbort || crash->code == SIGABRT);
  if ((!aborted && end_of(process) != End::kFailed) || fault_time(process) != 0 ||
      open_incident(process, IncidentKind::kNcclError) != nullptr) {
    return std::nullopt;
  }
  const std::string words = aborted ? std::string(process.text(crash->call)).append(process.text(crash->message)) : "";
  const Nanos end = aborted ? crash->time : process.self.ended;
  const auto ended_it = [&](const auto& error) {
    return error.time <= end && end - error.time < format::kErrorToEnd &&
           (words.empty() || mentions(words, kAboutCuda) || mentions(words, kAboutMemory) || code_in(words) != 0);
  };
  const CudaError* error = newest_error(process, [&](const CudaError& it) {
    return !has(it, format::kProvoked) && came_last(process, it) && ended_it(it);
  });
  const std::optional<format::OutOfMemory> memory = last_refusal(job, process);
  if (memory && ended_it(*memory))
    return HostFailure{.process = &process,
                       .cause = HostCause::kOutOfMemory,
                       .time = job.clocks.at(process, memory->time),
                       .memory = memory};
  if (error == nullptr) return std::nullopt;
  HostFailure failure{&process, HostCause::kCudaError, job.clocks.at(process, error->time)};
  blame_error(failure, error, error->code);
  return failure;
}

struct Hang {
  bool is_on = false;
  bool all_wait = true;
};

Hang hang_of(const Job& job) {
  return {first_stuck(job) != nullptr || (job.pause().was_cancelled && job.pause().is_unusual()),
          ranges::all_of(job.attempt.processes, [&](const Process* it) { return is_waiting(job, *it); })};
}

// A clean-up that waits for a rank which is stuck elsewhere is a victim like any other.
bool hangs_over(const Job& job, const Hang& hang, const Process& process, const Exception& exception) {
  return hang.is_on && has(exception, format::kPropagating | format::kLedToExit) &&
         (hang.all_wait || !is_waiting(job, process));
}

}  // namespace

std::vector<HostFailure> find_host_failures(const Job& job) {
  std::vector<HostFailure> failures;
  std::optional<Hang> hang;
  for (const Process* process : job.attempt.processes) {
    const Exception* exception = fatal_exception(*process);
    if (const Exception* last = last_exception(*process); exception == nullptr && last != nullptr) {
      if (!hang) hang = hang_of(job);
      const bool left_early = end_of(*process) == End::kFinished &&
                              ranges::count(job.departures().together, process, &Departure::process) != 0;
      if (left_early || hangs_over(job, *hang, *process, *last)) exception = last;
    }
    if (exception == nullptr) {
      if (const std::optional<HostFailure> failure = without_exception(job, *process)) failures.push_back(*failure);
      continue;
    }
    HostFailure failure{process, HostCause::kException, job.clocks.at(*process, exception->time), exception,
                        echo_of(job, *process, *exception)};
    if (failure.echo == Echo::kNone) look_behind(job, *exception, failure);
    if (failure.echo != Echo::kReported) failures.push_back(failure);
  }
  ranges::stable_sort(failures, {}, &HostFailure::time);
  return failures;
}

// A call that never finished cannot have spoilt the data that the exception is about.
bool is_clean_up(const Job& job, const std::vector<Side>& sides, uint64_t number) {
  return ranges::any_of(job.host_failures(), [&](const HostFailure& failure) {
    if (failure.exception == nullptr || failure.echo != Echo::kNone) return false;
    return ranges::any_of(sides, [&](const Side& side) {
      const auto own = ranges::find(side, failure.process, &Member::process);
      const Collective* call = own != side.end() && own->comm->collectives == number ? numbered(*own, number) : nullptr;
      return call != nullptr && (has(*failure.exception, format::kBeingHandled) || !failure.process->finished(*call));
    });
  });
}

}  // namespace ncclguard::diagnosis
