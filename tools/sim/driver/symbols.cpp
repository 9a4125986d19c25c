#include "driver/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <fstream>
#include <vector>

namespace sim {
namespace {

template <class T>
std::vector<T> read_array(std::ifstream& file, size_t offset, size_t bytes) {
  std::vector<T> items(bytes / sizeof(T));
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(bytes));
  return items;
}

}  // namespace

std::string symbol_at(const void* function) {
  Dl_info info;
  link_map* object = nullptr;
  if (!dladdr1(function, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP)) return {};
  if (info.dli_saddr == function) return info.dli_sname;
  std::ifstream file(*object->l_name ? object->l_name : "/proc/self/exe", std::ios::binary);
  const auto header = read_array<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections = read_array<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    const auto names = read_array<char>(file, sections[section.sh_link].sh_offset, sections[section.sh_link].sh_size);
    for (const Elf64_Sym& symbol : read_array<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
      const bool here = object->l_addr + symbol.st_value == reinterpret_cast<uintptr_t>(function);
      if (here && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) return &names[symbol.st_name];
    }
  }
  return {};
}

}  // namespace sim
