// CUDA errors that are not sticky.
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

using vendor::Remedy;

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
