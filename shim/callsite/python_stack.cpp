#include "callsite/python_stack.h"

#include <algorithm>
#include <span>
#include <utility>

#include "journal/journal.h"

namespace ncclguard::callsite::python {
namespace {

using format::Site;

constexpr size_t kMostThreads = 4096;
constexpr int kAttempts = 8;

// What identifies a stack, at the price of a multiplication for each frame. Frames go to two lanes in turn, so that one
// multiplication need not wait for the last.
struct Identity {
  Fingerprint lane;
  Fingerprint other_lane;
  bool lasting = true;  // no other stack will have this fingerprint, whatever code is freed

  void add(const RawFrame& frame) {
    constexpr unsigned kVersionShift = 32;
    lane.add(frame.code, frame.instruction ^ (uint64_t{frame.version} << kVersionShift));
    std::swap(lane, other_lane);
    lasting &= frame.version != 0;
  }

  [[nodiscard]] Fingerprint fingerprint() const {
    Fingerprint both = lane;
    both.add(0, other_lane.value());
    return both;
  }
};

Identity empty_stack(const Runtime& runtime, const Layout& layout, Site caller) {
  Identity identity;
  identity.lane.add(caller);
  identity.lasting = layout.code.version != kAbsent || sees_freed_code(runtime);
  return identity;
}

Site cut_flag(Walk walked) { return walked == Walk::kCut ? format::kSiteCut : 0; }

struct RawStack {
  std::vector<RawFrame> frames;  // outermost first
  Identity identity;
  Walk walked = Walk::kBroken;
};

template <class Memory>
RawStack read_stack(const Runtime& runtime, uintptr_t thread, Site caller = 0) {
  RawStack stack{.identity = empty_stack(runtime, runtime.layout, caller)};
  stack.walked = walk<Memory>(runtime.layout, thread, kMaxDepth, [&](const RawFrame& frame) {
    stack.frames.push_back(frame);
    stack.identity.add(frame);
  });
  std::reverse(stack.frames.begin(), stack.frames.end());
  return stack;
}

// Stops at the first frame that is not sound.
template <class Memory>
std::vector<SourcePosition> positions_of(const Runtime& runtime, const RawStack& stack) {
  std::vector<SourcePosition> positions;
  for (const RawFrame& frame : stack.frames) {
    std::optional<SourcePosition> position = position_of<Memory>(runtime, frame);
    if (!position) break;
    positions.push_back(std::move(*position));
  }
  return positions;
}

[[gnu::cold, gnu::noinline]] Site learn_own_site(const Runtime& runtime, uintptr_t thread, Site caller) {
  const RawStack stack = read_stack<OwnMemory>(runtime, thread, caller);
  const std::vector<SourcePosition> positions = positions_of<OwnMemory>(runtime, stack);
  if (positions.size() != stack.frames.size()) return 0;
  const Site site = intern_stack(positions, stack.walked == Walk::kCut ? 0 : caller);
  if (stack.identity.lasting) g_stacks.store(stack.identity.fingerprint(), site);
  return site;
}

// One copy for each layout, so that the walk's offsets are constants.
template <size_t kIndex>
Site own_site_in(const Runtime& runtime, uintptr_t thread, Site caller) {
  if constexpr (kIndex + 1 < kLayouts.size()) {
    if (runtime.layout_index != kIndex) return own_site_in<kIndex + 1>(runtime, thread, caller);
  }
  Identity identity = empty_stack(runtime, kLayouts[kIndex], caller);
  bool any = false;
  const Walk walked = walk<OwnMemory>(kLayouts[kIndex], thread, kMaxDepth, [&](const RawFrame& frame) {
    identity.add(frame);
    any = true;
  });
  if (!any || walked == Walk::kBroken) return 0;
  Site site = identity.lasting ? g_stacks.find(identity.fingerprint()) : 0;
  if (site == 0) site = learn_own_site(runtime, thread, caller);
  return site == 0 ? 0 : site | cut_flag(walked);
}

// How many of the outermost frames two readings of one thread share. A frame that has moved on is the last.
// `positions` are those of `before`, read between the two.
size_t steady_frames(const Runtime& runtime, const RawStack& before, std::span<const SourcePosition> positions,
                     const RawStack& after) {
  size_t count = 0;
  while (count < positions.size() && count < after.frames.size()) {
    const RawFrame& was = before.frames[count];
    const RawFrame& is = after.frames[count];
    if (was.code != is.code) break;
    // Before 3.12 a version also moves when some other code object is freed, so the position itself decides.
    if (was.version != is.version && position_of<ForeignMemory>(runtime, is) != positions[count]) break;
    ++count;
    if (was.instruction != is.instruction) break;
  }
  return count;
}

// The state after `previous`, or the first one where that is 0.
std::optional<uintptr_t> next_thread(const Runtime& runtime, uintptr_t interpreter, uintptr_t previous) {
  if (previous == 0) return runtime.first_thread(interpreter);
  ThreadLinks links{};
  return read<ForeignMemory>(links, previous) ? std::optional(links.next) : std::nullopt;
}

// False where a thread that began or ended meanwhile changed a link that was followed. Back links prove nothing: the
// interpreter sets them in a step of their own, and can be preempted between the two.
bool follow_threads(const Runtime& runtime, std::vector<Thread>& found) {
  found.clear();
  const uintptr_t interpreter = runtime.is_initialized() != 0 ? runtime.main_interpreter() : 0;
  if (interpreter == 0) return true;
  uintptr_t previous = 0;
  uintptr_t state = runtime.first_thread(interpreter);
  while (state != 0 && found.size() < kMostThreads) {
    ThreadLinks links{};
    Thread thread{.state = state};
    if (!read<ForeignMemory>(links, state) || links.interpreter != interpreter ||
        !read<ForeignMemory>(thread.pthread, state + runtime.layout.thread.pthread) ||
        next_thread(runtime, interpreter, previous) != state) {
      return false;
    }
    found.push_back(thread);
    previous = std::exchange(state, links.next);
  }
  return next_thread(runtime, interpreter, previous) == state;
}

}  // namespace

Site intern_stack(std::span<const SourcePosition> outermost_first, Site caller) {
  Site site = caller;
  for (const SourcePosition& position : outermost_first) {
    if (!position.started) continue;
    const format::Text file = journal::intern(position.file);
    const format::Text function = journal::intern(position.function);
    if ((file == 0 && !position.file.empty()) || (function == 0 && !position.function.empty())) return no_room();
    site = intern({format::FrameKind::kPython, site, file, function, position.line});
    if (site == format::kSiteNoRoom) break;
  }
  return site;
}

[[gnu::hot, gnu::flatten]] Site own_site(const Runtime& runtime, Site caller) {
  // PyTorch lets go of the GIL before it launches, so the interpreter's current thread is some other one, or none.
  const uintptr_t thread = runtime.is_initialized() != 0 ? runtime.own_thread() : 0;
  return thread == 0 ? 0 : own_site_in<0>(runtime, thread, caller & format::kSiteFrameMask);
}

std::vector<Thread> threads(const Runtime& runtime) {
  std::vector<Thread> found;
  for (int attempt = 0; attempt < kAttempts && !follow_threads(runtime, found); ++attempt) {
  }
  return found;
}

std::optional<SourcePosition> innermost_position(const Runtime& runtime, const Thread& thread) {
  std::optional<SourcePosition> position;
  walk<ForeignMemory>(runtime.layout, thread.state, 1,
                      [&](const RawFrame& frame) { position = position_of<ForeignMemory>(runtime, frame); });
  return position;
}

Site site_of(const Runtime& runtime, const Thread& thread) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const RawStack before = read_stack<ForeignMemory>(runtime, thread.state);
    if (before.walked == Walk::kBroken) continue;
    if (before.frames.empty()) return 0;
    const Site known = before.identity.lasting ? g_stacks.find(before.identity.fingerprint()) : 0;
    if (known != 0) return known | cut_flag(before.walked);

    const std::vector<SourcePosition> positions = positions_of<ForeignMemory>(runtime, before);
    const RawStack after = read_stack<ForeignMemory>(runtime, thread.state);
    const size_t steady = steady_frames(runtime, before, positions, after);
    if (after.walked == Walk::kBroken || steady == 0) continue;
    const Site site = intern_stack(std::span(positions).first(steady), 0);
    if (steady == before.frames.size() && before.identity.lasting) g_stacks.store(before.identity.fingerprint(), site);
    return site == 0 ? 0 : site | cut_flag(before.walked);
  }
  return 0;
}

}  // namespace ncclguard::callsite::python
