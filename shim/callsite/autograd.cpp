#include "callsite/autograd.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <array>
#include <string_view>

#include "callsite/libraries.h"
#include "callsite/python_stack.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::callsite {
namespace {

using format::Site;

constexpr int kNoPass = -1;
// Where PyTorch does not number its passes, a call that was read this recently is reused and marked as sampled.
constexpr uint64_t kUnnumberedLifetime = 2 * safe::kMillisecond;

enum class Role : uint8_t { kUnknown, kAutograd, kOther };

struct ThreadState {
  Role role = Role::kUnknown;
  int (*current_pass)() = nullptr;
  int pass = kNoPass;
  Site site = 0;
  uint64_t read_at = 0;
};
thread_local ThreadState t_state;

[[gnu::cold, gnu::noinline]] void learn_role(ThreadState& state) {
  constexpr size_t kNameBytes = 16;
  std::array<char, kNameBytes> name{};
  prctl(PR_GET_NAME, name.data());
  state.role = std::string_view(name.data()).starts_with("pt_autograd_") ? Role::kAutograd : Role::kOther;
  if (state.role != Role::kAutograd) return;
  // torch::autograd::get_current_graph_task_id(), which only reads a thread-local variable.
  if (void* torch = open_loaded("libtorch_cpu.")) {
    bind(state.current_pass, torch, "_ZN5torch8autograd25get_current_graph_task_idEv");
  }
}

bool calls_engine(std::string_view file, std::string_view function) {
  return (function == "_engine_run_backward" || function == "backward" || function == "grad") &&
         file.find("torch/autograd/") != std::string_view::npos;
}

// The thread's stack, if its innermost frame is the call into the engine.
Site waiting_call(const python::Runtime& runtime, const python::Thread& thread) {
  const std::optional<python::SourcePosition> position = python::innermost_position(runtime, thread);
  return position && calls_engine(position->file, position->function) ? python::site_of(runtime, thread) : 0;
}

// The caller runs the pass's CPU nodes itself, and so may be in Python code further in. Finding that reads whole
// stacks.
Site working_call(const python::Runtime& runtime, const python::Thread& thread) {
  Site site = has_spare_room() ? python::site_of(runtime, thread) & format::kSiteFrameMask : 0;
  while (site != 0) {
    const format::Frame& frame = journal::slots<format::Frame>()[site - 1];
    if (calls_engine(journal::text(frame.file), journal::text(frame.function))) break;
    site = frame.caller < site ? frame.caller : 0;
  }
  return site;
}

[[gnu::noinline]] Site find_backward(const python::Runtime& runtime) {
  const std::vector<python::Thread> threads = python::threads(runtime);
  for (const auto call_of : {waiting_call, working_call}) {
    Site found = 0;
    for (const python::Thread& thread : threads) {
      // A checkpoint's nested backward() is among this thread's own frames already.
      const Site site = thread.pthread == pthread_self() ? 0 : call_of(runtime, thread);
      if (site != 0 && found != 0 && site != found) return 0;
      if (site != 0) found = site;
    }
    if (found != 0) return found | format::kSiteBackward;
  }
  return 0;
}

}  // namespace

[[gnu::hot]] Site pending_backward(const python::Runtime& runtime) {
  ThreadState& state = t_state;
  if (state.role == Role::kUnknown) learn_role(state);
  if (state.role != Role::kAutograd) return 0;

  if (state.current_pass != nullptr) {
    const int pass = state.current_pass();
    if (pass != state.pass) state.site = pass == kNoPass ? 0 : find_backward(runtime);
    state.pass = pass;
    return state.site;
  }
  const uint64_t now = safe::now();
  if (now - state.read_at < kUnnumberedLifetime) return state.site == 0 ? 0 : state.site | format::kSiteSampled;
  state.read_at = now;
  state.site = find_backward(runtime);
  return state.site;
}

}  // namespace ncclguard::callsite
