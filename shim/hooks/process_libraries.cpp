// AddressSanitizer refuses to start unless dl_iterate_phdr lists its runtime as the first library, for fear that an
// earlier one hides its functions. The shim passes every call on to it, and so is listed last while the runtime starts.
#include <link.h>

#include "loader/lookup.h"
#include "safe/uninstrumented.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtime's name and the linker's
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_init();
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

using Visitor = int (*)(dl_phdr_info*, size_t, void*);
using Iterate = int (*)(Visitor, void*);

Iterate g_next = nullptr;
bool g_started = false;

NCCLGUARD_UNINSTRUMENTED Iterate next() {
  Iterate found = __atomic_load_n(&g_next, __ATOMIC_RELAXED);
  if (found == nullptr) {
    found = reinterpret_cast<Iterate>(ncclguard::loader::next_dlsym()(RTLD_NEXT, "dl_iterate_phdr"));
    __atomic_store_n(&g_next, found, __ATOMIC_RELAXED);
  }
  return found;
}

// The runtime starts before any constructor of the shim's.
[[gnu::constructor]] void start() {
  next();
  __atomic_store_n(&g_started, true, __ATOMIC_RELAXED);
}

struct Pass {
  Visitor visit;
  void* data;
  bool wants_shim;
};

NCCLGUARD_UNINSTRUMENTED int visit_if_wanted(dl_phdr_info* object, size_t size, void* pointer) {
  const Pass& pass = *static_cast<Pass*>(pointer);
  const bool is_shim = object->dlpi_addr == reinterpret_cast<ElfW(Addr)>(__ehdr_start);
  return is_shim == pass.wants_shim ? pass.visit(object, size, pass.data) : 0;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] NCCLGUARD_UNINSTRUMENTED int dl_iterate_phdr(Visitor visit, void* data) {
  if (__asan_init == nullptr || __atomic_load_n(&g_started, __ATOMIC_RELAXED)) return next()(visit, data);
  Pass pass{visit, data, false};
  if (const int result = next()(visit_if_wanted, &pass); result != 0) return result;
  pass.wants_shim = true;
  return next()(visit_if_wanted, &pass);
}
