// Calls of CUDA and NCCL that may move data, launch or wait, and that the shim cannot watch. The report names them.
#pragma once

#include <string_view>

#include "hooks/checked.h"

namespace ncclguard::hooks {

// Also before the shim is armed. It allocates nothing.
void note_unwatched(std::string_view name);

// Whether the tables lack the symbol, and it is NCCL's or has the name of a driver call that does work.
bool is_unknown_work(std::string_view symbol);

// Notes such a symbol if the loaded NCCL or driver defines it.
void note_if_real(const char* symbol);

// Once armed: writes what was noted before, and notes what the libraries loaded by now import.
void note_unwatched_imports();

int unwatched(Call& call, auto...) {
  note_unwatched(call.name());
  return only_check(call);
}

}  // namespace ncclguard::hooks
