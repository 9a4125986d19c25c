#include "analysis/exceptions.h"

#include <fmt/format.h>

#include <cctype>

#include "analysis/facts.h"

namespace ncclguard::diagnosis {

using format::Exception;

const Exception* last_exception(const Process& process) {
  if (process.exceptions.empty()) return nullptr;
  const Exception& newest = process.exceptions.back();
  return has(newest, format::kOutlived | format::kInChain) ? nullptr : &newest;
}

const Exception* fatal_exception(const Process& process) {
  const Exception* last = last_exception(process);
  if (last == nullptr) return nullptr;
  // The launcher may have ended the process on its way out.
  return has(*last, format::kFatal) || (has(*last, format::kLedToExit) && end_of(process) == End::kStopped) ? last
                                                                                                            : nullptr;
}

const Exception* cause_of(const Process& process, const Exception& exception) {
  const auto found = ranges::find(process.exceptions, exception.cause, &Exception::seq);
  return found != process.exceptions.end() && found->seq < exception.seq ? &*found : nullptr;
}

bool is_a_mistake(std::string_view type) {
  constexpr std::string_view kMistakes[] = {
      "AssertionError", "AttributeError",      "IndexError", "KeyError",          "NameError",
      "TypeError",      "NotImplementedError", "ValueError", "UnboundLocalError", "ZeroDivisionError"};
  return ranges::count(kMistakes, type) != 0;
}

std::string words_of(const Process& process, const Exception& exception) {
  std::string words;
  for (const Exception* it = &exception; it != nullptr && !has(*it, format::kOnlyContext); it = cause_of(process, *it))
    words += fmt::format("{}: {}\n", process.text(it->type), process.text(it->message));
  return words;
}

Echo echo_of(const Job& job, const Process& process, const Exception& exception) {
  constexpr Nanos kShortestTimeOut = 2 * kSecond;
  const auto came_before = [&](Nanos time) { return time != 0 && time <= exception.time; };
  const std::string words = words_of(process, exception);
  const auto is_passed_on = [&](const Incident& it) {
    if (!is_open(it)) return false;
    if (it.kind == IncidentKind::kNcclError) return came_before(it.time) || contains(words, "NCCL");
    return came_before(it.time) && is_giving_up(process, it);
  };
  if (fault_time(process) != 0 || ranges::any_of(process.incidents, is_passed_on) ||
      came_before(process.self.asked_to_end) || came_before(heeded_notice(process).time)) {
    return Echo::kReported;
  }
  // A program's own watchdog may raise it, for a wait that the shim saw.
  const Wait* wait = job.waits().oldest(process);
  const bool was_waiting = (wait != nullptr && wait->party(process).since() + kShortestTimeOut <= exception.time) ||
                           (process.main_thread && has(*process.main_thread, format::kWaitsForPeers) &&
                            process.main_thread->site == exception.site);
  // The program may have raised an exception of its own in answer.
  for (const Exception* it = &exception; it != nullptr; it = cause_of(process, *it)) {
    const std::string own = fmt::format("{}: {}", process.text(it->type), process.text(it->message));
    const bool is_to_peers = has(*it, format::kFromPeerCall) || mentions(own, vendor::kAboutPeers);
    // PyTorch's advice on a lost connection speaks of time-outs too.
    if (is_to_peers && mentions(own, vendor::kLostConnection)) return Echo::kLostPeer;
    if ((is_to_peers || was_waiting) && mentions(own, vendor::kTimedOut)) return Echo::kTimeOut;
    if (mentions(own, vendor::kGivingUp)) return Echo::kLostPeer;
  }
  return Echo::kNone;
}

std::string exception_key(const Process& process, const Exception& exception) {
  constexpr int kMostWords = 8;
  constexpr size_t kAlwaysKept = 120;  // by a state record
  std::string_view text = process.text(exception.message).substr(0, kAlwaysKept);
  text = text.substr(0, text.find_first_of("\n'\""));
  std::string key(process.text(exception.type));
  int count = 0;
  for (const std::string_view word : split(text, ' ')) {
    const std::string_view bare = word.substr(0, word.find_last_not_of(".,:;!") + 1);
    const bool is_plain = ranges::all_of(bare, [](unsigned char it) { return std::isalpha(it) != 0; });
    if (is_plain && count++ < kMostWords) key.append(" ").append(bare);
  }
  return key;
}

}  // namespace ncclguard::diagnosis
