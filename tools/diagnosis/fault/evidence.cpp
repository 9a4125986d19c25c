#include "diagnosis/fault/evidence.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fault/candidates.h"
#include "diagnosis/fault/errors.h"
#include "diagnosis/fault/freed.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"
#include "ncclguard/rescue.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis::fault {
namespace {

constexpr size_t kMaxWindowsShown = 4;
constexpr format::Nanos kRecentFree = 10'000 * kMillisecond;

template <class Size>
std::string size_of(const Size (&size)[3]) {
  if (size[2] > 1) return fmt::format("{}x{}x{}", size[0], size[1], size[2]);
  return size[1] > 1 ? fmt::format("{}x{}", size[0], size[1]) : fmt::format("{}", size[0]);
}

std::string thread_phrase(const std::optional<Index>& block, const std::optional<Index>& thread) {
  if (!block || !thread) return {};
  return fmt::format(", block [{}], thread [{}]", fmt::join(*block, ","), fmt::join(*thread, ","));
}

std::string kernel_line(const Suspect& culprit) {
  std::string line = title_of(culprit);
  if (culprit.collective != nullptr && !culprit.name.empty()) line += " in " + symbols::short_name(culprit.name);
  const format::KernelShape* shape = culprit.shape();
  if (shape == nullptr || shape->grid[0] == 0) return line;
  return fmt::format("{}   grid {}, block {}", line, size_of(shape->grid), size_of(shape->block));
}

std::string stream_line(const Scene& scene, const Suspect& culprit) {
  const Window& window = *culprit.window;
  const std::string line = stream_label(*scene.process, window.stream->id) + ", " + place_of(culprit);
  return window.first > 1 && window.finished == 0 ? fmt::format("{}; {} had finished", line, window.first - 1) : line;
}

std::string assert_line(const Assertion& assertion) {
  if (assertion.condition.empty() || assertion.file.empty()) return assertion.text;
  return fmt::format("`{}` failed at {}:{}{}", assertion.condition, base_name(assertion.file), assertion.line,
                     thread_phrase(assertion.block, assertion.thread));
}

std::string autopsy_line(const symbols::CoreFault& core) {
  const std::string warp = core.threads > 1 ? fmt::format(" or another of {} in its warp", core.threads) : "";
  return fmt::format("{} at {}+{:#x}{}{}", core.exception.empty() ? "stopped" : core.exception,
                     symbols::short_name(core.function), core.pc_offset, thread_phrase(core.block, core.thread), warp);
}

std::string why_undecided(const Scene& scene, const Judgement& judgement) {
  if (scene.process->self.tags == format::TagMode::kCollective) return "only collectives were tagged";
  const Suspect& first = judgement.candidates[0];
  if (first.opaque) return "the records of what was running are missing";
  const auto elsewhere = [&](const Suspect& other) { return other.window != first.window; };
  if (std::any_of(judgement.candidates.begin(), judgement.candidates.end(), elsewhere)) {
    return "a fault freezes every stream, and several were busy";
  }
  if (scene.may_have_finished()) return "before a core dump, a kernel can finish after its wild store";
  if (first.node) return "a graph's markers do not tell these nodes apart";
  if (judgement.candidates.back().position == Position::kDependent) return "dependent launches run side by side";
  if (first.window->fresh) return "no tag tells these launches apart";
  return fmt::format("the last poll came {} before the error, and the stream may have run on",
                     duration_phrase(static_cast<int64_t>(poll_gap(scene, *first.window->stream))));
}

std::string why(const Scene& scene, const Judgement& judgement) {
  switch (judgement.basis) {
    case Basis::kNoSuspect:
      return error_kind(scene.code).source == Source::kOutside ? "this error comes from outside the process's own work"
                                                               : "no recorded operation was pending";
    case Basis::kUndecided:
      return "undecided: " + why_undecided(scene, judgement);
    case Basis::kRanking:
      return fmt::format("{}", fmt::join(judgement.candidates[0].reasons, "; "));
    case Basis::kAlone:
      return "nothing else that was pending can have caused it";
    case Basis::kStreamWrites:
      return "stream writes read after the error leave no other candidate";
    case Basis::kAssertText:
      return "the assert's text fits no other pending kernel";
    case Basis::kCoreDump:
      return "the driver's core dump names it";
  }
  return {};
}

std::string windows_line(const Scene& scene, const std::vector<Window>& windows) {
  std::vector<std::string> parts;
  for (const Window& window : windows) {
    if (parts.size() == kMaxWindowsShown) {
      parts.push_back(counted(windows.size() - kMaxWindowsShown, "more stream"));
      break;
    }
    parts.push_back(window_phrase(scene, window));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string noticed_line(const Scene& scene) {
  const format::Incident& incident = *scene.noticed;
  const dossier::Process& process = *scene.process;
  std::string line = fmt::format("error {}", scene.code);
  if (const std::string_view call = process.text(incident.call); !call.empty()) line += fmt::format(" from {}", call);
  if (const auto thread = dossier::padded(incident.thread_name); !thread.empty()) {
    line += fmt::format(" on thread {}", thread);
  }
  if (incident.stream == 0) return line;
  return fmt::format("{}, which asked after {}, launch {}", line, stream_label(process, incident.stream),
                     incident.ordinal);
}

// Empty for a process that ran no collective on this context.
std::string nccl_line(const Scene& scene, const Suspect* culprit) {
  const dossier::Process& process = *scene.process;
  const format::Collective* finished = nullptr;
  const format::Collective* pending = nullptr;
  for (const format::Collective& collective : process.collectives) {
    const format::Stream* stream = process.stream(collective.stream);
    if (stream == nullptr || stream->context != scene.context.id) continue;
    if (collective.state != format::CollectiveState::kLaunched) continue;
    if (process.finished(collective)) {
      finished = &collective;
    } else if (pending == nullptr) {
      pending = &collective;
    }
  }
  std::vector<std::string> parts;
  if (finished != nullptr) parts.push_back(collective_name(*finished) + " had finished");
  if (pending != nullptr && culprit != nullptr && culprit->collective != nullptr) {
    parts.push_back("the fault is in " + collective_signature(*culprit->collective));
  } else if (pending != nullptr) {
    const bool behind =
        culprit != nullptr && pending->stream == culprit->launch.stream && pending->ordinal > culprit->launch.ordinal;
    parts.push_back(collective_name(*pending) + (behind ? " was queued behind it" : " was not seen to finish"));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string freed_line(const Case& job, const Scene& scene, const format::Memory* freed) {
  if (freed != nullptr) return free_phrase(job, scene, *freed);
  const format::Memory* newest = scene.code == kIllegalAddress ? newest_free(scene) : nullptr;
  if (newest == nullptr || scene.time - newest->time > kRecentFree) return {};
  return "the newest free, which may be unrelated: " + free_phrase(job, scene, *newest);
}

std::string unrescued_line(const dossier::Process& process) {
  const auto abort = std::find_if(process.incidents.begin(), process.incidents.end(),
                                  [](const format::Incident& each) { return (each.flags & format::kNotRescued) != 0; });
  if (abort == process.incidents.end()) return {};
  std::string line = fmt::format("not rescued: {}", why_unrescued(abort->tid == process.self.pid));
  const std::string_view torch = fact_text(process, fact::kTorchVersion);
  return is_untested_torch(torch) ? fmt::format("{}; PyTorch {}{}{}", line, torch, kUntestedTorch, kNewestTestedTorch)
                                  : line;
}

}  // namespace

std::vector<Evidence> evidence_for(const Case& job, const Scene& scene, const Judgement& judgement,
                                   const format::Memory* freed) {
  std::vector<Evidence> lines;
  const auto add = [&](const char* label, std::string text) {
    if (!text.empty()) lines.push_back({label, std::move(text)});
  };
  const Suspect* culprit = judgement.culprit();
  if (culprit != nullptr) {
    add("kernel", kernel_line(*culprit));
    add("stream", stream_line(scene, *culprit));
    add(culprit->node ? "captured" : "launched", site_line(job, *scene.process, culprit->site));
  }
  if (scene.assertion) add("assert", assert_line(*scene.assertion));
  if (scene.autopsy) add("core dump", autopsy_line(*scene.autopsy));
  if (!scene.autopsy_damage.empty()) add("core dump", "not read: " + scene.autopsy_damage);
  add("freed", freed_line(job, scene, freed));
  add("why", why(scene, judgement));
  if (!judgement.proved()) add("window", windows_line(scene, judgement.windows));
  if (scene.noticed != nullptr) add("noticed", noticed_line(scene));
  add("NCCL", nccl_line(scene, culprit));
  add("abort", unrescued_line(*scene.process));
  return lines;
}

}  // namespace ncclguard::diagnosis::fault
