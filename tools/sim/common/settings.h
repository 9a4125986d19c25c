// The simulator's CUDASIM_* environment variables.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

namespace sim {

long setting(const char* name, long fallback);

enum class Trigger { kCall, kKernel, kTransport };

// One rule of CUDASIM_INJECT.
struct Injection {
  Trigger trigger = Trigger::kCall;
  std::string subject;
  long nth = 0;  // 0: every time
  int code = 0;
  bool hang = false;
  std::string text;
  std::atomic<long> seen = 0;
};

// Counts one occurrence, and returns the rule that fires on it or null. A kernel matches by any part of its name.
const Injection* injected(Trigger trigger, std::string_view subject);

[[noreturn]] void hang_forever();

// Starts a detached thread that takes no signals, so that the job's signals reach the job's threads.
void start_thread(const char* name, void (*body)(void*), void* argument);

}  // namespace sim
