#include "loader/lookup.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <string_view>

#include "safe/files.h"
#include "safe/uninstrumented.h"
#include "safe/writer.h"

// The linker defines these around the shim's own image.
extern "C" const char __ehdr_start[] __attribute__((visibility("hidden")));
extern "C" const char _end[] __attribute__((visibility("hidden")));

namespace ncclguard::loader {
namespace {

#if defined(__x86_64__)
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#endif

Dlsym g_glibc_dlsym = nullptr;
Dlsym g_next_dlsym = nullptr;

NCCLGUARD_UNINSTRUMENTED Dlsym glibc_dlsym() {
  Dlsym found = __atomic_load_n(&g_glibc_dlsym, __ATOMIC_RELAXED);
  if (found == nullptr) {
    found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc));
    __atomic_store_n(&g_glibc_dlsym, found, __ATOMIC_RELAXED);
  }
  return found;
}

bool of_family(std::string_view path, std::string_view family) { return safe::base_name(path).starts_with(family); }

void* symbol_of_object(const char* path, const char* name) {
  if (path[0] == '\0') return nullptr;
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) {
    dlerror();
    return nullptr;
  }
  void* found = symbol(library, name);
  dlclose(library);
  return in_shim(found) ? nullptr : found;
}

// dlopen must not run inside dl_iterate_phdr: the two take the loader's locks in opposite orders. So each walk brings
// back one path, and needs no heap.
void* symbol_of_family(const char* name, const char* family) {
  struct Search {
    const char* family;
    size_t to_skip;
    safe::Buffer<PATH_MAX> path{};
  };
  const auto visit = [](dl_phdr_info* object, size_t, void* state) {
    auto& search = *static_cast<Search*>(state);
    if (!of_family(object->dlpi_name, search.family) || search.to_skip-- != 0) return 0;
    search.path << object->dlpi_name;
    return 1;
  };
  for (size_t tried = 0;; ++tried) {
    Search search{family, tried};
    if (dl_iterate_phdr(visit, &search) == 0) return nullptr;
    if (void* found = symbol_of_object(search.path.c_str(), name)) return found;
  }
}

// The address is about to be cached, so its library must outlive any dlclose.
void* pinned(void* function) {
  if (function != nullptr) loaded_library(path_of(function));
  return function;
}

}  // namespace

NCCLGUARD_UNINSTRUMENTED Dlsym next_dlsym() {
  Dlsym found = __atomic_load_n(&g_next_dlsym, __ATOMIC_RELAXED);
  if (found == nullptr) {
    found = reinterpret_cast<Dlsym>(glibc_dlsym()(RTLD_NEXT, "dlsym"));
    __atomic_store_n(&g_next_dlsym, found, __ATOMIC_RELAXED);
  }
  return found;
}

void* symbol(void* library, const char* name) {
  void* found = glibc_dlsym()(library, name);
  if (found == nullptr) dlerror();
  return found;
}

void* loaded_library(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) dlerror();
  return library;
}

bool in_shim(const void* address) {
  return Extent{reinterpret_cast<uintptr_t>(__ehdr_start), reinterpret_cast<uintptr_t>(_end)}.holds(address);
}

Extent extent_of(const void* address) {
  struct Search {
    const void* address;
    Extent found;
  } search{address, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* state) {
        Extent extent{UINTPTR_MAX, 0};
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          if (segment.p_type != PT_LOAD) continue;
          extent.begin = std::min<uintptr_t>(extent.begin, object->dlpi_addr + segment.p_vaddr);
          extent.end = std::max<uintptr_t>(extent.end, object->dlpi_addr + segment.p_vaddr + segment.p_memsz);
        }
        auto& wanted = *static_cast<Search*>(state);
        if (extent.end == 0 || !extent.holds(wanted.address)) return 0;
        wanted.found = extent;
        return 1;
      },
      &search);
  return search.found;
}

const char* path_of(const void* address) {
  Dl_info info{};
  link_map* object = nullptr;
  const bool found = dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0;
  return found && object != nullptr ? object->l_name : "";
}

Resolution find_real(const char* name, const char* family, const void* caller) {
  void* global = symbol(RTLD_NEXT, name);
  // The runtime's symbols are versioned by its major release, so a caller binds to the copy that it was linked with
  // even where another is global. Any other global definition wins, a later preload's among them.
  if (global != nullptr && !of_family(path_of(global), "libcudart")) return {pinned(global), {0, UINTPTR_MAX}};

  void* found = symbol_of_object(path_of(caller), name);
  if (found == nullptr) found = global != nullptr ? global : symbol_of_family(name, family);
  const Extent object = extent_of(caller);
  const auto address = reinterpret_cast<uintptr_t>(caller);
  return {pinned(found), object.end != 0 ? object : Extent{address, address + 1}};
}

void* find_beside(const void* function, const char* name, const char* family) {
  void* found = symbol_of_object(path_of(function), name);
  return pinned(found != nullptr ? found : symbol_of_family(name, family));
}

}  // namespace ncclguard::loader
