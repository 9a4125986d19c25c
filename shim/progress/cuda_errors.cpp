#include "progress/cuda_errors.h"

#include <mutex>
#include <optional>

#include "callsite/callsite.h"
#include "incident/incident.h"
#include "incident/lookup.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/python.h"
#include "runtime/housekeeping.h"
#include "safe/names.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using format::CudaError;
using format::Launch;

constexpr format::Nanos kReasonToReturn = 50 * safe::kMillisecond;
constexpr uint64_t kLongestSweep = 256;  // in launches, on either side of the refused one

struct Reason {
  safe::Buffer<256> text;
  uint32_t tid = 0;
  format::Nanos time = 0;
};

std::mutex g_mutex;  // guards the ring and this
constinit Reason g_reason;

bool is_from_autotuner(format::Site site) {
  bool found = false;
  incident::visit_frames(site, [&](const format::Frame& frame) {
    found = vendor::mentions(sites::within_packages(journal::text(frame.file)), vendor::kAutotuners) ||
            vendor::mentions(journal::text(frame.function), vendor::kAutotuners);
    return !found;
  });
  return found;
}

bool same_function(format::Text one, format::Text other) {
  safe::Buffer<256> names[2];
  safe::write_function_name(names[0], journal::text(one));
  safe::write_function_name(names[1], journal::text(other));
  return names[0].view() == names[1].view();
}

// An autotuner launches one function from one line with blocks of several sizes. The grid comes from the data.
bool is_part_of_a_sweep(const CudaError& error) {
  constexpr uint32_t kTallestGrid = 65535;
  const format::KernelShape& shape = error.shape;
  if (error.launch == 0 || shape.grid[0] > INT32_MAX || std::max(shape.grid[1], shape.grid[2]) > kTallestGrid)
    return false;
  for (uint64_t seq = error.launch - std::min(error.launch, kLongestSweep); seq <= error.launch + kLongestSweep;
       ++seq) {
    const Launch* other = journal::find<Launch>(seq);
    if (other != nullptr && other->kind == format::LaunchKind::kKernel && (other->flags & format::kRefused) == 0 &&
        ((other->site ^ error.site) & format::kSiteFrameMask) == 0 && same_function(other->name, error.kernel)) {
      return true;
    }
  }
  return false;
}

// The launch that succeeds may come after the one that was refused, and a clean exit keeps few launches.
void find_sweeps() {
  const std::lock_guard lock(g_mutex);
  for (CudaError& error : journal::used_slots<CudaError>()) {
    const bool is_open = error.flags == format::kKernelNotRun && safe::now() - error.time < format::kErrorToEnd;
    if (is_open && safe::racy([&] { return is_part_of_a_sweep(error); }))
      safe::set_bits(error.flags, format::kProvoked);
  }
}

template <class Error>
bool came_last(const Error& error) {
  return safe::load(error.seq) != 0 && safe::now() - error.time < format::kErrorToEnd &&
         !format::went_on(error.work, format::work_count(journal::coverage()));
}

std::optional<format::Incident> last_error() {
  const std::lock_guard lock(g_mutex);
  const format::OutOfMemory& memory = journal::slots<format::OutOfMemory>()[0];
  constexpr auto kKind = format::IncidentKind::kCudaError;
  if (came_last(memory) && (memory.flags & format::kRetried) == 0)
    return format::Incident{.kind = kKind, .code = vendor::kCudaOutOfMemory, .site = memory.site};
  const auto* error = incident::newest_where<CudaError>([](const CudaError& it) {
    return came_last(it) && (it.flags & format::kProvoked) == 0 && it.code != vendor::kCaptureInvalidated;
  });
  if (error == nullptr) return std::nullopt;
  return format::Incident{
      .kind = kKind, .code = error->code, .call = error->call, .message = error->reason, .site = error->site};
}

void on_exit() {
  find_sweeps();
  const format::Process& self = journal::process();
  if (safe::load(self.status) == 0 || safe::load(self.asked_to_end) != 0 || incident::has_unrecovered_incident())
    return;
  if (const std::optional<format::Incident> error = safe::racy(last_error)) incident::raise(*error);
}

}  // namespace

void watch_cuda_errors() {
  runtime::on_tick(find_sweeps);
  runtime::on_exit(on_exit);
}

void note_reason(std::string_view reason) {
  const std::lock_guard lock(g_mutex);
  g_reason.text.clear() << reason;
  g_reason.tid = safe::thread_id();
  g_reason.time = safe::now();
}

void record_cuda_error(std::string_view call, int code, const Launch* launch, bool expected) {
  if (vendor::sticky_error(code).name != nullptr || vendor::is_routine_answer(call, code)) return;
  CudaError error{.time = safe::now(),
                  .work = safe::racy([] { return format::work_count(journal::coverage()); }),
                  .code = code,
                  .tid = safe::thread_id(),
                  .call = journal::intern(call),
                  .site = launch != nullptr && launch->site != 0 ? launch->site : callsite::here(0)};
  if (launch != nullptr && launch->kind == format::LaunchKind::kKernel) {
    error.kernel = launch->name;
    error.shape = launch->kernel;
    error.launch = launch->seq;
    // An empty grid has nothing to compute, and a capture runs nothing.
    const bool is_empty = error.shape.block[0] != 0 && std::ranges::count(error.shape.grid, 0) != 0;
    if (!is_empty && vendor::passing_error(code).remedy != vendor::Remedy::kCapture)
      error.flags = format::kKernelNotRun;
  }
  if (expected || is_from_autotuner(error.site)) error.flags |= format::kProvoked;

  const std::lock_guard lock(g_mutex);
  for (CudaError& old : journal::used_slots<CudaError>()) {
    if (old.code != code || old.call != error.call || old.kernel != error.kernel || old.site != error.site ||
        ((old.flags ^ error.flags) & format::kKernelNotRun) != 0) {
      continue;
    }
    safe::store(old.time, error.time);
    safe::store(old.work, error.work);
    safe::add(old.repeats);
    return;
  }
  if (g_reason.tid == error.tid && error.time - g_reason.time < kReasonToReturn)
    error.reason = journal::intern(g_reason.text.view());
  journal::append(error);
}

}  // namespace ncclguard::progress
