// The real functions behind one hooked name. There can be several: two copies of a library, or a later preload.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "loader/lookup.h"

namespace ncclguard::loader {

// The function of NCCL that this thread entered last. If it ends in a jump to another of its exports, that call's
// return address is the shim's.
inline thread_local const void* t_entered = nullptr;

// Constant-initialised, since hooks can run before the shim's constructors.
class Binding {
 public:
  static constexpr size_t kTargets = 4;

  constexpr Binding(const char* name, const char* family) : name_(name), family_(family) {}

  // For a call of the exported symbol from `caller`. Null where no loaded library has the function.
  void* real_for(const void* caller) {
    for (const Caller& known : callers_) {
      void* real = known.real.load(std::memory_order_acquire);
      if (real == nullptr) break;
      if (known.extent.holds(caller)) return real;
    }
    return bind(caller);
  }

  // For a function that the job looked up: the index under which `target` returns it, or kTargets when all are taken.
  size_t adopt(void* real);
  [[nodiscard]] void* target(size_t index) const { return targets_[index].load(std::memory_order_relaxed); }

 private:
  struct Caller {
    Extent extent;
    std::atomic<void*> real{nullptr};
  };

  void* bind(const void* caller);

  const char* name_;
  const char* family_;
  std::array<Caller, 16> callers_{};
  std::atomic_flag adding_;
  std::array<std::atomic<void*>, kTargets> targets_{};
};

}  // namespace ncclguard::loader
