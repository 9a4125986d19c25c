#include "options/masking.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "ncclguard/secrets.h"
#include "safe/lock.h"
#include "safe/racy.h"

namespace ncclguard::options {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kMostEntries = 1 << 14;
constexpr size_t kLongestEntry = 16 << 10;

// Values are only added, so they are read without the lock.
char g_values[256 << 10];
std::atomic<size_t> g_size{0};

safe::LockWord g_lock{0};          // guards additions, and all below
const char* g_seen[kMostEntries];  // by its place in the environment. setenv makes a new string for a new value.
const char* g_entries[kPage / sizeof(char*)];
char g_entry[kLongestEntry];

secrets::Values values() { return {g_values, g_size.load(std::memory_order_acquire)}; }

void keep(std::string_view value) {
  value = secrets::slice(value, 0, kLongestEntry);
  const size_t size = g_size;
  if (size + value.size() >= sizeof g_values || secrets::holds(values(), value)) return;
  std::memcpy(g_values + size, value.data(), value.size());
  g_values[size + value.size()] = '\0';
  g_size.store(size + value.size() + 1, std::memory_order_release);
}

size_t left_in_page(const void* address) { return kPage - reinterpret_cast<uintptr_t>(address) % kPage; }

std::string_view read_entry(const char* entry) {
  for (size_t size = 0; size < kLongestEntry;) {
    const size_t wanted = std::min(left_in_page(entry + size), kLongestEntry - size);
    if (!safe::read_memory(g_entry + size, entry + size, wanted)) return {};
    const size_t length = strnlen(g_entry + size, wanted);
    size += length;
    if (length < wanted) return {g_entry, size};
  }
  return {g_entry, kLongestEntry};
}

// The job may call setenv meanwhile, which frees the array. So nothing here dereferences it.
void read_changes(char** array) {
  for (size_t index = 0; array != nullptr;) {
    const size_t count = left_in_page(array + index) / sizeof(char*);
    if (count == 0 ||
        !safe::read_memory(static_cast<void*>(g_entries), static_cast<void*>(array + index), count * sizeof(char*)))
      return;
    for (const char* entry : std::span(g_entries, count)) {
      if (entry == nullptr) return;
      const char*& seen = g_seen[index++ % kMostEntries];
      if (seen != entry) secrets::find_in_variable(read_entry(entry), keep);
      seen = entry;
    }
  }
}

// A job that renews a token for weeks fills the room. Then only the present values are kept.
void refresh() {
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_lock, safe::kSecond);
  if (!lock) return;
  if (g_size + 2 * kLongestEntry > sizeof g_values) {
    g_size = 0;
    std::fill(std::begin(g_seen), std::end(g_seen), nullptr);
  }
  const auto array = [] { return safe::racy([] { return __atomic_load_n(&environ, __ATOMIC_RELAXED); }); };
  char** const first = array();
  read_changes(first);
  if (array() != first) read_changes(array());
}

secrets::Values values_for(std::string_view text) {
  if (text.size() < secrets::kShortestValue) return {};
  refresh();
  return values();
}

}  // namespace

void remember_secrets() {
  for (size_t index = 0; environ != nullptr && environ[index] != nullptr; ++index) {
    secrets::find_in_variable(environ[index], keep);
    g_seen[index % kMostEntries] = environ[index];
  }
}

void unlock_secrets() { g_lock = 0; }

std::string_view mask(std::string_view text, std::span<char> out, std::string_view name) {
  return secrets::mask_named(name, {text}, values_for(text), out);
}

void mask_thread_name(std::string_view name, char (&field)[16]) {
  char masked[sizeof field]{};
  secrets::mask({.text = name, .cut = name.size() == sizeof field - 1}, values_for(name), masked);
  safe::racy([&] { std::memcpy(field, masked, sizeof field); });  // a published incident may be given a better name
}

void read_thread_name(char (&field)[16]) {
  char name[sizeof field]{};
  prctl(PR_GET_NAME, name, 0L, 0L, 0L);
  mask_thread_name(name, field);
}

}  // namespace ncclguard::options
