#include "incident/lookup.h"

#include "ncclguard/vendor/python.h"

namespace ncclguard::incident {
namespace {

using format::Frame;
using format::Launch;

// Without symbols, only the program itself is known to be the job's, less its entry point, and unless it is Python.
sites::Owner owner_of(const Frame& frame) {
  if (frame.kind == format::FrameKind::kPython) return sites::python_owner(journal::text(frame.file));
  const format::Module* module = module_of(frame);
  const std::string_view program = journal::text(journal::process().program);
  const bool is_python = program.find("/python", program.rfind('/')) != std::string_view::npos;
  const bool is_jobs = module != nullptr && journal::text(module->path) == program && frame.caller != 0 && !is_python;
  return is_jobs ? sites::Owner::kJob : sites::Owner::kPlumbing;
}

template <class Test>
const Launch* first_after(const format::Stream& stream, uint64_t ordinal, Test test) {
  const Launch* first = nullptr;
  const auto consider = [&](const Launch& launch) {
    if (launch.ordinal > ordinal && test(launch) && (!first || launch.ordinal < first->ordinal)) first = &launch;
  };
  visit_newest_first<Launch>([&](const Launch& launch) {
    if (launch.stream != stream.id) return true;
    consider(launch);
    return launch.ordinal > ordinal;
  });
  if (safe::load(stream.held.seq) != 0) consider(stream.held);
  return first;
}

}  // namespace

const Launch* launch_after(const format::Stream& stream, uint64_t ordinal) {
  return first_after(stream, ordinal, [](const Launch&) { return true; });
}

bool runs_on_gpu(const Launch& launch) {
  return launch.kind != format::LaunchKind::kWait && (launch.flags & format::kRefused) == 0;
}

const Launch* frontier_of(const format::Stream& stream) {
  return first_after(stream, finished_through(stream), runs_on_gpu);
}

bool is_open_wait(const Launch& launch) {
  if (launch.kind != format::LaunchKind::kWait) return false;
  const format::Stream* other = find_by(&format::Stream::id, static_cast<uint32_t>(launch.wait.stream));
  const Launch* frontier = other != nullptr ? frontier_of(*other) : nullptr;
  return frontier != nullptr && frontier->ordinal <= launch.wait.ordinal;
}

bool has_finished(const format::Collective& collective) {
  if (collective.state != format::CollectiveState::kLaunched) return false;
  const format::Stream* stream = find_by(&format::Stream::id, collective.stream);
  return stream == nullptr || collective.ordinal <= finished_through(*stream);
}

bool is_in_peer_call(format::Site site) {
  std::string_view file;
  visit_frames(site, [&](const Frame& frame) { return sites::is_standard_library(file = journal::text(frame.file)); });
  return vendor::calls_peers(file);
}

ShownFrames::ShownFrames(format::Site site) {
  sites::Owner best = sites::Owner::kPlumbing;
  const Frame* telling = nullptr;
  visit_frames(site, [&](const Frame& frame) {
    const sites::Owner owner = owner_of(frame);
    if (owner > best) count = 0;
    if (owner > best || (owner == sites::Owner::kJob && frame.kind == format::FrameKind::kNative)) {
      frames[count++] = &frame;
      best = owner;
      inside = telling;
    }
    if (telling == nullptr && sites::tells_the_work(journal::text(frame.file))) telling = &frame;
    return count < kMost;
  });
}

const format::Module* module_of(const Frame& frame) {
  if (frame.kind != format::FrameKind::kNative) return nullptr;
  for (const format::Module& module : journal::used_slots<format::Module>()) {
    if (frame.position <= safe::load(module.end) && frame.position > module.start) return &module;
  }
  return nullptr;
}

}  // namespace ncclguard::incident
