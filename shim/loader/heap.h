// When the heap runs out, the shim gives up a record or a check. The job's call goes through as it was made.
#pragma once

#include <atomic>
#include <new>

#include "options/options.h"

namespace ncclguard::loader {

[[gnu::cold, gnu::noinline]] inline void warn_of_heap() {
  static std::atomic_flag warned;
  if (!warned.test_and_set()) options::warn("out of host memory; some calls and checks go unrecorded");
}

// False where the heap ran out during `step`, which must not hold the job's own call.
template <class Step>
bool if_memory_allows(Step step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    warn_of_heap();
    return false;
  }
}

// Makes sure that one more element can be added without the heap.
template <class Vector>
void reserve_one_more(Vector& vector) {
  if (vector.size() == vector.capacity()) vector.reserve(2 * vector.size() + 1);
}

}  // namespace ncclguard::loader
