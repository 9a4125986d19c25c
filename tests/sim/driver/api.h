// Declares each entry point's implementation with the parameters that the toolkit gives that version of the call.
// An implementation returns nothing, and throws its error.
#pragma once

#include <cudaTypedefs.h>

#include "driver/state.h"

namespace sim::api {

template <class Pointer>
struct Implementation;
template <class... Arguments>
struct Implementation<CUresult (*)(Arguments...)> {
  using Type = void(Arguments...);
};

#define ENTRY(name, version, symbol, function) Implementation<PFN_##name##_v##version>::Type function;
#define TWIN(name, version, symbol, function, suffix) Implementation<PFN_##name##_v##version>::Type function;
#include "driver/entries.def"
#undef ENTRY
#undef TWIN

// Not being ready is too common an answer to throw.
extern thread_local bool not_ready;

}  // namespace sim::api
