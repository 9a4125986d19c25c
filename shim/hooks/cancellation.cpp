// A thread that is cancelled inside a hooked call unwinds through the shim's frames with the system's unwinder, while
// their clean-ups use the shim's private copy. That copy aborts unless it has walked a stack before.
#include <unwind.h>

namespace {

[[gnu::constructor]] void prepare_unwinder() {
  _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

}  // namespace
