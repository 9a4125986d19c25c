#include "callsite/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "safe/files.h"

namespace ncclguard::callsite {
namespace {

struct Search {
  std::string_view prefix;
  std::array<char, PATH_MAX> path{};
};

int copy_path_if_wanted(dl_phdr_info* info, size_t /*size*/, void* argument) {
  Search& wanted = *static_cast<Search*>(argument);
  const std::string_view path = info->dlpi_name;
  if (!safe::base_name(path).starts_with(wanted.prefix)) return 0;
  path.copy(wanted.path.data(), wanted.path.size() - 1);
  return 1;
}

}  // namespace

uint64_t libraries_loaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* result) {
        *static_cast<uint64_t*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

bool is_loaded(std::string_view name_prefix) {
  Search search{name_prefix};
  return dl_iterate_phdr(copy_path_if_wanted, &search) != 0;
}

void* open_loaded(std::string_view name_prefix) {
  Search search{name_prefix};
  if (dl_iterate_phdr(copy_path_if_wanted, &search) == 0) return nullptr;
  void* library = dlopen(search.path.data(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) dlerror();
  return library;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

void write_shipped_folder(safe::Writer& folder) {
  Dl_info shim{};
  std::array<char, PATH_MAX> path{};
  if (dladdr(reinterpret_cast<void*>(&write_shipped_folder), &shim) == 0 ||
      realpath(shim.dli_fname, path.data()) == nullptr)
    return;
  const std::string_view file = path.data();
  folder << file.substr(0, file.rfind('/')) << "/ncclguard/";
}

}  // namespace ncclguard::callsite
