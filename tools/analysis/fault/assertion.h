// A failed device assert as the driver prints it, and which kernels it can have come from.
#pragma once

#include "analysis/records.h"

namespace ncclguard::diagnosis {

using Index = std::array<uint32_t, 3>;

// Whatever the text lacks is left empty.
struct Assertion {
  std::string text;
  std::string file;
  int line = 0;
  std::string function;  // __PRETTY_FUNCTION__ or __func__: often a lambda or a device function, not the kernel
  std::optional<Index> block;
  std::optional<Index> thread;
  std::string condition;
};

Assertion parse_assertion(std::string_view text);

enum class Fit {
  kNothing,  // the text says nothing about this kernel
  kAlike,    // the name of its file recurs in the kernel's
  kTriton,   // the assert is in Python source, and the kernel is one that torch.compile wrote
  kInside,   // the assert stands in this kernel, or in a lambda that the kernel was instantiated for
};

Fit fit(const Assertion& assertion, std::string_view demangled_kernel);

// False only where both are known and the launch had no such block or thread.
bool has_thread(const format::KernelShape& shape, const std::optional<Index>& block,
                const std::optional<Index>& thread);

}  // namespace ncclguard::diagnosis
