// The job's Python interpreter. Nothing here takes the GIL or needs it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "callsite/python_layout.h"

namespace ncclguard::callsite::python {

// For memory that is known to be mapped.
template <class T>
T peek(uintptr_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof(T));
  return value;
}

struct Runtime {
  size_t layout_index;      // in kLayouts
  int (*is_initialized)();  // false again from the moment that the interpreter starts to free other threads' frames
  uintptr_t (*own_thread)();
  uintptr_t (*main_interpreter)();
  uintptr_t (*first_thread)(uintptr_t interpreter);
  uintptr_t code_type;
  Layout layout;
};

inline std::atomic<const Runtime*> g_runtime{nullptr};

// Looks for an interpreter, unless no library was loaded since the last look. Warns once about one that it cannot read.
const Runtime* find_runtime();

// A freed code object's address is soon reused, often along with the addresses of its name, file and line table. From
// 3.12 on each code object has a number of its own. For earlier versions the shim counts the code objects freed at
// each address, or at addresses that hash alike, by standing in front of the code type's destructor.
inline std::array<std::atomic<uint32_t>, 4096> g_codes_freed{};
inline std::atomic<uint32_t>& codes_freed_at(uintptr_t code) {
  constexpr uintptr_t kAlignment = 16;
  return g_codes_freed[code / kAlignment % g_codes_freed.size()];
}

// False where another tool has since replaced that destructor, so that the counts may stand still.
bool sees_freed_code(const Runtime& runtime);

}  // namespace ncclguard::callsite::python
