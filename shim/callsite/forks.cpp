#include "callsite/forks.h"

#include <pthread.h>

#include <atomic>

#include "safe/system.h"

namespace ncclguard::callsite {
namespace {

// The forking thread may hold the very lock that the other one waits for.
constexpr uint64_t kForkPatience = 2 * safe::kSecond;

// Each side counts itself in before it looks at the other, so at least one of them sees the other.
std::atomic<uint32_t> g_forks{0};
std::atomic<uint32_t> g_in_loader{0};

void wait_for_none(const std::atomic<uint32_t>& count, uint64_t timeout) {
  const uint64_t deadline = safe::deadline_in(timeout);
  for (uint32_t seen = count; seen != 0 && safe::time_until(deadline) != 0; seen = count) {
    safe::wait_on(count, seen, safe::time_until(deadline));
  }
}

void leave() {
  if (--g_in_loader == 0 && g_forks != 0) safe::wake_all(g_in_loader);
}

bool try_to_enter() {
  ++g_in_loader;
  if (g_forks == 0) return true;
  leave();
  return false;
}

void before_fork() {
  ++g_forks;
  wait_for_none(g_in_loader, kForkPatience);
}

void in_parent() {
  if (--g_forks == 0) safe::wake_all(g_forks);
}

void in_child() {
  g_forks = 0;
  g_in_loader = 0;
}

}  // namespace

void watch_forks() { [[maybe_unused]] static const int registered = pthread_atfork(before_fork, in_parent, in_child); }

BetweenForks::BetweenForks(IfForking choice) : entered_(try_to_enter()) {
  for (; !entered_ && choice == IfForking::kWait; entered_ = try_to_enter()) wait_for_none(g_forks, safe::kForever);
}

BetweenForks::~BetweenForks() {
  if (entered_) leave();
}

}  // namespace ncclguard::callsite
