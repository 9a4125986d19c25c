#include "safe/system.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <ctime>

namespace ncclguard::safe {
namespace {

uint64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<uint64_t>(time.tv_sec) * kSecond + static_cast<uint64_t>(time.tv_nsec);
}

// The kernel checks what is written into a pipe just as well, at the price of four more system calls.
bool read_through_pipe(char* to, const char* from, size_t bytes) {
  int ends[2];
  if (syscall(SYS_pipe2, ends, O_CLOEXEC | O_NONBLOCK) != 0) return false;
  while (bytes > 0) {
    const auto piece = static_cast<long>(std::min<size_t>(bytes, PIPE_BUF));
    if (syscall(SYS_write, ends[1], from, piece) != piece || syscall(SYS_read, ends[0], to, piece) != piece) break;
    from += piece;
    to += piece;
    bytes -= piece;
  }
  for (const int end : ends) syscall(SYS_close, end);
  return bytes == 0;
}

}  // namespace

[[gnu::hot]] uint64_t now() { return read_clock(CLOCK_MONOTONIC); }
uint64_t wall_time() { return read_clock(CLOCK_REALTIME); }

uint32_t ask_thread_id() { return static_cast<uint32_t>(syscall(SYS_gettid)); }

bool is_main_thread() { return thread_id() == static_cast<uint32_t>(getpid()); }

void wait_on(const std::atomic<uint32_t>& word, uint32_t expected, uint64_t timeout) {
  const KeepErrno keep_errno;
  const timespec limit = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, timeout == kForever ? nullptr : &limit);
}

void wake_all(const std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void sleep_until(uint64_t deadline) {
  const std::atomic<uint32_t> never{0};
  while (const uint64_t left = time_until(deadline)) wait_on(never, 0, left);
}

bool read_memory(void* to, const void* from, size_t bytes) {
  const KeepErrno keep_errno;
  const iovec local{to, bytes};
  const iovec remote{const_cast<void*>(from), bytes};
  const long copied = syscall(SYS_process_vm_readv, thread_id(), &local, 1, &remote, 1, 0);
  // A container's filter may forbid that call, and an emulator may lack it.
  if (copied < 0 && (errno == EPERM || errno == ENOSYS)) {
    return read_through_pipe(static_cast<char*>(to), static_cast<const char*>(from), bytes);
  }
  return copied == static_cast<long>(bytes);
}

}  // namespace ncclguard::safe
