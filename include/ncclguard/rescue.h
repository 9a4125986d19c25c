// Why an abort after a sticky error was not rescued, as the shim and the reader both say it. Signal-safe.
#pragma once

#include <string_view>

namespace ncclguard {

constexpr std::string_view why_unrescued(bool on_main_thread) {
  return on_main_thread ? "the main thread called it, and only a watchdog's thread can be ended alone"
                        : "its thread is not a watchdog that is known to hold no lock there";
}

// The newest release that `make test-frameworks` has passed on.
inline constexpr std::string_view kNewestTestedTorch = "2.16";
inline constexpr std::string_view kUntestedTorch = " is newer than the newest tested one, ";

// 2016 for "2.16.1+cu132"; 0 for an empty version.
constexpr int torch_release(std::string_view version) {
  constexpr int kMinorsPerMajor = 1000;
  int parts[2]{};
  for (int& part : parts) {
    for (; !version.empty() && version[0] >= '0' && version[0] <= '9'; version.remove_prefix(1)) {
      if (part < kMinorsPerMajor) part = 10 * part + (version[0] - '0');
    }
    if (version.starts_with('.')) version.remove_prefix(1);
  }
  return parts[0] * kMinorsPerMajor + parts[1];
}

constexpr bool is_untested_torch(std::string_view version) {
  return torch_release(version) > torch_release(kNewestTestedTorch);
}

}  // namespace ncclguard
