// Finds functions in libraries that the job has loaded, whatever scope it gave them.
#pragma once

#include <cstdint>
#include <string_view>

#include "safe/writer.h"

namespace ncclguard::callsite {

// Grows whenever a library is loaded.
uint64_t libraries_loaded();

// Whether a loaded library's file name starts so.
bool is_loaded(std::string_view name_prefix);

// A handle for the first such library, or null. The library then stays loaded.
void* open_loaded(std::string_view name_prefix);

// The folder beside the shim that holds what it opens at run time, with a final slash. Nothing if that is not known.
void write_shipped_folder(safe::Writer& folder);

// dlsym that leaves no error behind for the job's dlerror().
void* find_symbol(void* library, const char* name);

template <class Function>
bool bind(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(find_symbol(library, name));
  return function != nullptr;
}

}  // namespace ncclguard::callsite
