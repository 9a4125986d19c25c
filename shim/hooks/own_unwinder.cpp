// The linker's --wrap sends the shim's own calls of dl_iterate_phdr here; the job's are left alone. Where it was built
// for a glibc before 2.35, the shim's private libgcc makes that call for each frame, and would wait for the loader's
// lock in a crash.
#include <link.h>

#include "runtime/objects.h"
#include "runtime/recoverable.h"

using ncclguard::runtime::LoadedObject;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" int __real_dl_iterate_phdr(LoadedObject::Visitor visit, void* data);

extern "C" int __wrap_dl_iterate_phdr(LoadedObject::Visitor visit, void* data) {
  return ncclguard::runtime::is_in_recoverable_call() ? LoadedObject::visit_all(visit, data)
                                                      : __real_dl_iterate_phdr(visit, data);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
