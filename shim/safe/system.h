// Clocks, threads and memory, without allocation or locks. Signal-safe except for starting threads.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>

namespace ncclguard::safe {

inline constexpr uint64_t kMicrosecond = 1'000;
inline constexpr uint64_t kMillisecond = 1'000'000;
inline constexpr uint64_t kSecond = 1'000'000'000;
inline constexpr uint64_t kForever = UINT64_MAX;

uint64_t now();        // CLOCK_MONOTONIC
uint64_t wall_time();  // CLOCK_REALTIME

inline thread_local uint32_t t_thread_id = 0;
uint32_t ask_thread_id();
inline uint32_t thread_id() {
  if (t_thread_id == 0) [[unlikely]]
    t_thread_id = ask_thread_id();
  return t_thread_id;
}
bool is_main_thread();
inline void forget_thread_id() { t_thread_id = 0; }  // for the child of a fork

// kForever is a deadline as well as a duration.
inline uint64_t deadline_in(uint64_t duration) { return duration == kForever ? kForever : now() + duration; }
inline uint64_t time_until(uint64_t deadline) {
  const uint64_t time = now();
  if (deadline == kForever) return kForever;
  return deadline > time ? deadline - time : 0;
}
constexpr timespec to_timespec(uint64_t duration) {
  return {static_cast<time_t>(duration / kSecond), static_cast<long>(duration % kSecond)};
}
void sleep_until(uint64_t deadline);

// Sleeps while `word` holds `expected`, for at most `timeout`. May return early.
void wait_on(const std::atomic<uint32_t>& word, uint32_t expected, uint64_t timeout);
void wake_all(const std::atomic<uint32_t>& word);

// Copies from an address that may be unmapped.
bool read_memory(void* to, const void* from, size_t bytes);

// Whether the CPU can read that address.
inline bool is_host_memory(uint64_t address) {
  char byte = 0;
  return read_memory(&byte, reinterpret_cast<const void*>(address), 1);
}

// The one that the job calls. The first call takes the loader's lock.
void* first_pthread_create();

// Starts a detached thread that takes none of the job's signals.
bool start_thread(const char* name, void (*body)(void*), void* argument);

// Finding errno takes a call into the C library.
inline thread_local int* t_errno = nullptr;
inline int& thread_errno() {
  if (t_errno == nullptr) [[unlikely]]
    t_errno = &errno;
  return *t_errno;
}

// The shim's own work must not show in the job's errno.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { thread_errno() = saved_; }

 private:
  int saved_ = thread_errno();
};

}  // namespace ncclguard::safe
