#include "salvage/callers.h"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "callsite/unwinder.h"
#include "loader/lookup.h"
#include "ncclguard/vendor/python.h"

namespace ncclguard::salvage {
namespace {

[[gnu::noinline]] bool is_called_from(std::initializer_list<std::string_view> libraries) {
  if (!callsite::native::unwinder_ready()) return false;
  callsite::native::Addresses stack;
  callsite::native::backtrace_from(static_cast<const uintptr_t*>(__builtin_frame_address(0)) + 1, stack);
  return std::ranges::any_of(std::span(stack.innermost_first).first(stack.count), [&](uintptr_t address) {
    const char* path = loader::path_of(reinterpret_cast<const void*>(address));
    return path != nullptr && vendor::mentions(path, libraries);
  });
}

}  // namespace

bool is_called_by_caching_allocator() { return is_called_from({vendor::kCachingAllocator}); }

bool is_called_by_torch_module() { return is_called_from({vendor::kTorchModule}); }

bool may_be_freeing_tensor() { return is_called_from({vendor::kTensorDestructors, vendor::kCachingAllocator}); }

}  // namespace ncclguard::salvage
