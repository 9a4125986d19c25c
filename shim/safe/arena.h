// A zeroed array straight from the kernel, which costs memory only where it is used. Signal-safe.
#pragma once

#include <sys/mman.h>

#include <span>

namespace ncclguard::safe {

template <class T>
class Arena {
 public:
  explicit Arena(size_t count) {
    void* memory =
        mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED) slots_ = {static_cast<T*>(memory), count};
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    if (!slots_.empty()) munmap(slots_.data(), slots_.size_bytes());
  }

  // Empty if there was no memory.
  std::span<T> slots() const { return slots_; }

 private:
  std::span<T> slots_;
};

}  // namespace ncclguard::safe
