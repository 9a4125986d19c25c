#include "safe/forks.h"

#include <link.h>

#include <cstddef>
#include <cstdint>

#include "safe/uninstrumented.h"
#include "safe/valgrind.h"

using Word = uintptr_t;

// A binary that was linked without state.ld has none of these.
extern "C" {
[[gnu::weak, gnu::visibility("hidden")]] extern Word ncclguard_data[], ncclguard_data_end[];
[[gnu::weak, gnu::visibility("hidden")]] extern Word ncclguard_bss[], ncclguard_bss_end[];
[[gnu::weak, gnu::visibility("hidden")]] extern Word ncclguard_saved[], ncclguard_abandoned[];
}

namespace ncclguard::safe {
namespace {

struct ThreadVariables {
  uintptr_t anchor_offset = 0;
  const char* image = nullptr;
  size_t image_bytes = 0;
  size_t bytes = 0;
};

thread_local char t_anchor = 0;
NCCLGUARD_INHERITED ThreadVariables g_thread_variables;
bool g_saved = false;  // false among the saved variables

// Writes only what differs, so that untouched pages stay so.
NCCLGUARD_UNINSTRUMENTED void copy(volatile Word* to, const volatile Word* from, ptrdiff_t words) {
  for (ptrdiff_t index = 0; index < words; ++index) {
    const Word word = from[index];
    if (to[index] != word) to[index] = word;
  }
}

void copy_out(Word* store) {
  const HiddenFromValgrind hidden;
  const ptrdiff_t data_words = ncclguard_data_end - +ncclguard_data;
  copy(store, ncclguard_data, data_words);
  copy(store + data_words, ncclguard_bss, ncclguard_bss_end - +ncclguard_bss);
}

void copy_in(const Word* store) {
  const HiddenFromValgrind hidden;
  const ptrdiff_t data_words = ncclguard_data_end - +ncclguard_data;
  copy(ncclguard_data, store, data_words);
  copy(ncclguard_bss, store + data_words, ncclguard_bss_end - +ncclguard_bss);
}

NCCLGUARD_UNINSTRUMENTED void reset_thread_variables() {
  const ThreadVariables& all = g_thread_variables;
  auto* block = reinterpret_cast<volatile char*>(reinterpret_cast<uintptr_t>(&t_anchor) - all.anchor_offset);
  for (size_t index = 0; index < all.bytes; ++index) block[index] = index < all.image_bytes ? all.image[index] : '\0';
}

int look_for_anchor(dl_phdr_info* object, size_t, void*) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(&t_anchor) - reinterpret_cast<uintptr_t>(object->dlpi_tls_data);
  for (const auto* segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; ++segment) {
    if (segment->p_type != PT_TLS || offset >= segment->p_memsz) continue;
    g_thread_variables = {offset, reinterpret_cast<const char*>(object->dlpi_addr + segment->p_vaddr),
                          segment->p_filesz, segment->p_memsz};
    return 1;
  }
  return 0;
}

}  // namespace

void find_thread_variables() { dl_iterate_phdr(look_for_anchor, nullptr); }

void save_variables() {
  if (+ncclguard_saved == nullptr || g_thread_variables.bytes == 0) return;
  copy_out(ncclguard_saved);
  g_saved = true;
}

bool restore_variables() {
  if (!g_saved) return false;
  copy_out(ncclguard_abandoned);  // a leak checker in the job must still find what they pointed to
  copy_in(ncclguard_saved);
  reset_thread_variables();
  return true;
}

}  // namespace ncclguard::safe
