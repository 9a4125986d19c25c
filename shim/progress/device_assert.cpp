#include "progress/device_assert.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "incident/incident.h"
#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "loader/lookup.h"
#include "ncclguard/python_source.h"
#include "safe/files.h"

namespace ncclguard::progress {
namespace {

// The function's name comes before the condition and can fill pages, so each piece is bounded, not just the line.
constexpr size_t kMaxPiece = 6000;

loader::Extent g_driver_code;
std::atomic<bool> g_watching{false};
std::mutex g_mutex;
std::array<char, 4 * kMaxPiece> g_line;
size_t g_length = 0;

// The assert begins "FILE:LINE:". The file of a generated kernel is on this node alone, so it is read now.
format::Text triton_kernel_of(std::string_view assertion) {
  constexpr std::string_view kEnding = ".py:";
  const size_t end = assertion.substr(0, assertion.find(": ")).find(kEnding);
  if (end == std::string_view::npos) return 0;
  const std::string path(assertion.substr(0, end + kEnding.size() - 1));
  const size_t line = safe::leading_number(assertion.substr(end + kEnding.size())).value_or(0);
  std::vector<char> buffer(kLargestSource);
  return journal::store_text(function_with_assert(safe::read_file(path.c_str(), buffer), line));
}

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
  format::Text kernel = 0;
  loader::if_memory_allows([&] { kernel = triton_kernel_of(line); });
  incident::raise({.kind = format::IncidentKind::kDeviceAssert, .call = kernel, .message = journal::store_text(line)});
}

}  // namespace ncclguard::progress
