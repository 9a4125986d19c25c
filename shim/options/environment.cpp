#include "options/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "ncclguard/settings.h"
#include "options/masking.h"
#include "safe/files.h"
#include "safe/system.h"

namespace ncclguard::options {
namespace {

pid_t g_first_pid = 0;
bool g_errors_tolerated = false;

// The kernel puts the first environment on the main stack, above everything that setenv can allocate.
uintptr_t g_first_stack = 0;

// Reads no page that the string does not reach. Empty if the string does not fit.
std::string_view copy_string(const char* string, std::span<char> buffer) {
  constexpr size_t kPage = 4096;
  for (size_t size = 0; size < buffer.size();) {
    const size_t wanted = std::min(kPage - reinterpret_cast<uintptr_t>(string + size) % kPage, buffer.size() - size);
    if (!safe::read_memory(&buffer[size], string + size, wanted)) break;
    const size_t length = strnlen(&buffer[size], wanted);
    size += length;
    if (length < wanted) return {buffer.data(), size};
  }
  return {};
}

char** present_array() {
  char** array = nullptr;
  return safe::read_memory(static_cast<void*>(&array), static_cast<void*>(&environ), sizeof array) ? array : nullptr;
}

Entry find_entry(char** array, std::string_view name, std::span<char> buffer) {
  for (const char* entry = nullptr; array != nullptr; ++array) {
    if (!safe::read_memory(static_cast<void*>(&entry), static_cast<void*>(array), sizeof entry) || entry == nullptr)
      break;
    const std::string_view text = copy_string(entry, buffer);
    if (text.size() > name.size() && text.starts_with(name) && text[name.size()] == '=')
      return {text, reinterpret_cast<uintptr_t>(entry) > g_first_stack};
  }
  return {};
}

bool runs_multiprocessing_worker() {
  char arguments[1024];
  return safe::read_file("/proc/self/cmdline", arguments).find("--multiprocessing-fork") != std::string_view::npos;
}

}  // namespace

void remember_start() {
  if (g_first_pid != 0) return;
  g_first_pid = getpid();
  remember_secrets();
  g_first_stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const std::string_view handling = variable("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  g_errors_tolerated = handling == "0" || handling == "2";
}

std::string_view variable(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? settings::trim(value) : "";
}

bool inherited(const char* name) { return reinterpret_cast<uintptr_t>(getenv(name)) > g_first_stack; }

// setenv may free the array meanwhile.
Entry copy_entry(std::string_view name, std::span<char> buffer) {
  char** const first = present_array();
  const Entry entry = find_entry(first, name, buffer);
  return present_array() == first ? entry : find_entry(present_array(), name, buffer);
}

void write_without_shim(safe::Writer& out, std::string_view assignment) {
  constexpr std::string_view kPreload = "LD_PRELOAD=";
  if (!assignment.starts_with(kPreload)) {
    out << assignment;
    return;
  }
  std::string_view list = assignment;
  for (list.remove_prefix(kPreload.size()); !list.empty();) {
    const std::string_view library(list.data(), std::min(list.find_first_of(": "), list.size()));
    list.remove_prefix(std::min(library.size() + 1, list.size()));
    const bool shim = safe::base_name(library).find("libncclguard") != std::string_view::npos;
    if (!shim && !library.empty()) out << (out.size() != 0 ? ":" : kPreload) << library;
  }
}

bool started_with_errors_tolerated() { return g_errors_tolerated; }

bool is_spawned_worker() { return getpid() != g_first_pid || runs_multiprocessing_worker(); }

bool is_nested_worker() {
  return getpid() != g_first_pid && (getppid() != g_first_pid || runs_multiprocessing_worker());
}

}  // namespace ncclguard::options
