#include "progress/device_assert.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <string_view>

#include "incident/incident.h"
#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/lookup.h"

namespace ncclguard::progress {
namespace {

// The function's name comes before the condition and can fill pages, so each piece is bounded, not just the line.
constexpr size_t kMaxPiece = 6000;

loader::Extent g_driver_code;
std::atomic<bool> g_watching{false};
std::mutex g_mutex;
std::array<char, 4 * kMaxPiece> g_line;
size_t g_length = 0;

}  // namespace

void watch_driver_prints() {
  g_driver_code = loader::extent_of(reinterpret_cast<const void*>(loader::driver().cuEventQuery));
  g_watching.store(true, std::memory_order_release);
}

void observe_print(const void* caller, const char* pattern, va_list arguments) {
  if (!g_watching.load(std::memory_order_acquire) || !g_driver_code.holds(caller)) return;
  const std::lock_guard lock(g_mutex);
  if (g_line.size() - g_length < kMaxPiece) g_length = 0;
  va_list copy;
  va_copy(copy, arguments);
  const int length = std::vsnprintf(&g_line[g_length], kMaxPiece, pattern, copy);
  va_end(copy);
  if (length <= 0) return;
  g_length += std::min<size_t>(length, kMaxPiece - 1);
  if (g_line[g_length - 1] != '\n') return;

  const std::string_view line(g_line.data(), g_length - 1);
  g_length = 0;
  if (line.find("Assertion `") == std::string_view::npos || !g_watching.exchange(false)) return;
  incident::raise({.kind = format::IncidentKind::kDeviceAssert, .message = journal::store_text(line)});
}

}  // namespace ncclguard::progress
