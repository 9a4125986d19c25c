#include "symbols/elf_image.h"

#include <gelf.h>

#include <algorithm>
#include <memory>

namespace ncclguard::symbols {

std::vector<ElfSection> elf_sections(std::string_view image) {
  elf_version(EV_CURRENT);
  // libelf writes to an image only when asked to update it.
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_memory(const_cast<char*>(image.data()), image.size()),
                                                     elf_end);
  size_t count = 0;
  if (!elf || gelf_getclass(elf.get()) != ELFCLASS64 || elf_getshdrnum(elf.get(), &count) != 0) return {};

  std::vector<ElfSection> sections(count);
  uint64_t total = 0;  // overlapping sections would let a small file cost any amount of time
  for (size_t index = 1; index < count; ++index) {
    GElf_Shdr header;
    if (gelf_getshdr(elf_getscn(elf.get(), index), &header) == nullptr) return {};
    sections[index] = {header.sh_type, header.sh_link, header.sh_info, header.sh_entsize};
    // NVIDIA's processor-specific sections, like SHT_NOBITS, may state a size that the file does not hold.
    if (header.sh_type == SHT_NOBITS || (header.sh_type >= SHT_LOPROC && header.sh_type <= SHT_HIPROC)) continue;
    if (header.sh_offset > image.size() || header.sh_size > image.size() - header.sh_offset) return {};
    sections[index].bytes = image.substr(header.sh_offset, header.sh_size);
    total += header.sh_size;
  }
  return total <= 2 * image.size() ? sections : std::vector<ElfSection>();
}

std::vector<ElfFunction> elf_functions_at(std::string_view image, uint64_t address) {
  constexpr size_t kMost = 16;
  const std::vector<ElfSection> sections = elf_sections(image);
  std::vector<ElfFunction> functions;
  for (const ElfSection& table : sections) {
    if (table.type != SHT_SYMTAB || table.link >= sections.size()) continue;
    const std::string_view names = sections[table.link].bytes;
    for (uint64_t index = 0; index < table.rows() && functions.size() < kMost; ++index) {
      const auto symbol = table.row(index).get<Elf64_Sym>(0);
      // A kernel that was never loaded stays at address 0.
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_value == 0) continue;
      if (address < symbol.st_value || address - symbol.st_value >= symbol.st_size) continue;
      const std::string_view rest = names.substr(std::min<size_t>(symbol.st_name, names.size()));
      functions.push_back({rest.substr(0, rest.find('\0')), symbol.st_value, symbol.st_size, symbol.st_other});
    }
  }
  return functions;
}

}  // namespace ncclguard::symbols
