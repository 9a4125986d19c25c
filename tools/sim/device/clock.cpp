#include <algorithm>
#include <chrono>
#include <thread>

#include "device/threads.h"

namespace sim::device {
namespace {

constexpr uint64_t kShortestStep = 1'000;
constexpr uint64_t kShortestSleep = 100'000;
constexpr uint64_t kLongestSleep = 1'000'000;
constexpr uint64_t kStepsPerDoubling = 8;

}  // namespace

uint64_t real_time() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void sleep(uint64_t nanoseconds) {
  uint64_t& now = thread_clock().now;
  now += nanoseconds;
  stop_if_frozen();
  for (uint64_t real = real_time(); now > real + kShortestSleep; real = real_time()) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(now - real, kLongestSleep)));
    stop_if_frozen();
  }
}

uint64_t read_clock() {
  if (const uint64_t counted = execution->counted_time()) return counted;
  const ThreadClock clock = thread_clock();
  const uint64_t leap = std::max(kShortestStep, (clock.now - clock.start) / kStepsPerDoubling);
  sleep(std::min(leap, std::max(real_time(), clock.now) - clock.now + kLongestSleep));
  return thread_clock().now;
}

}  // namespace sim::device
