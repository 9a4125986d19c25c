#include "loader/binding.h"

#include "safe/sanitizers.h"
#include "safe/system.h"

namespace ncclguard::loader {

void* Binding::bind(const void* caller) {
  if (in_shim(caller) && t_entered != nullptr) return real_for(t_entered);
  const safe::KeepErrno keep_errno;
  const safe::HiddenFromSanitizers hidden;
  const Resolution found = find_real(name_, family_, caller);
  // Threads that arrive together would otherwise each spend an entry on the same caller.
  if (found.function == nullptr || adding_.test_and_set(std::memory_order_acquire)) return found.function;
  for (Caller& entry : callers_) {
    if (entry.real.load(std::memory_order_relaxed) == nullptr) {
      entry.extent = found.callers;
      entry.real.store(found.function, std::memory_order_release);
    }
    if (entry.extent.holds(caller)) break;
  }
  adding_.clear(std::memory_order_release);
  return found.function;
}

size_t Binding::adopt(void* real) {
  for (size_t index = 0; index < kTargets; ++index) {
    void* held = nullptr;
    if (targets_[index].compare_exchange_strong(held, real) || held == real) return index;
  }
  return kTargets;
}

}  // namespace ncclguard::loader
