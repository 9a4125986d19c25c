#include "fault/cubin.h"

#include <algorithm>
#include <cstring>

#include "safe/system.h"

namespace ncclguard::fault {
namespace {

constexpr uint16_t kCudaMachine = 190;
constexpr uint64_t kLargestSection = 64 << 20;

std::string_view name_at(const std::vector<char>& names, size_t offset) {
  return offset < names.size() ? std::string_view(&names[offset], strnlen(&names[offset], names.size() - offset)) : "";
}

}  // namespace

template <class T>
std::vector<T> Cubin::read(uint64_t offset, uint64_t bytes) const {
  std::vector<T> items(bytes <= kLargestSection ? bytes / sizeof(T) : 0);
  const auto* from = reinterpret_cast<const void*>(address_ + offset);
  if (!items.empty() && !safe::read_memory(items.data(), from, items.size() * sizeof(T))) items.clear();
  return items;
}

template <class T>
std::vector<T> Cubin::contents(size_t section) const {
  if (section >= sections_.size()) return {};
  return read<T>(sections_[section].sh_offset, sections_[section].sh_size);
}

std::optional<Cubin> Cubin::at(uint64_t address) {
  Elf64_Ehdr header{};
  if (!safe::read_memory(&header, reinterpret_cast<const void*>(address), sizeof header) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_machine != kCudaMachine) {
    return std::nullopt;
  }
  Cubin cubin(address);
  cubin.sections_ = cubin.read<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto table = std::ranges::find(cubin.sections_, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  if (table == cubin.sections_.end()) return std::nullopt;
  cubin.section_names_ = cubin.contents<char>(header.e_shstrndx);
  cubin.symbols_ = cubin.contents<Elf64_Sym>(table - cubin.sections_.begin());
  cubin.symbol_names_ = cubin.contents<char>(table->sh_link);
  return cubin;
}

std::optional<Elf64_Sym> Cubin::function(std::string_view name) const {
  for (const Elf64_Sym& symbol : symbols_) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && name_at(symbol_names_, symbol.st_name) == name) return symbol;
  }
  return std::nullopt;
}

// Each kernel has a section of its own, so only its relocation says which code a sequence of lines describes.
template <class Relocation>
void Cubin::find_sequences(size_t section, const Elf64_Sym& function, SequenceStarts& starts) const {
  for (const Relocation& relocation : contents<Relocation>(section)) {
    const size_t index = ELF64_R_SYM(relocation.r_info);
    if (index >= symbols_.size() || symbols_[index].st_shndx != function.st_shndx) continue;
    starts[relocation.r_offset] = symbols_[index].st_value;
    if constexpr (std::is_same_v<Relocation, Elf64_Rela>) starts[relocation.r_offset] += relocation.r_addend;
  }
}

std::optional<SourceLine> Cubin::line_of(const Elf64_Sym& function, uint64_t offset) const {
  const auto holds_lines = [&](const Elf64_Shdr& it) { return name_at(section_names_, it.sh_name) == ".debug_line"; };
  const size_t lines = std::ranges::find_if(sections_, holds_lines) - sections_.begin();
  SequenceStarts starts;
  for (size_t index = 0; index < sections_.size(); ++index) {
    if (sections_[index].sh_info != lines) continue;
    if (sections_[index].sh_type == SHT_RELA) find_sequences<Elf64_Rela>(index, function, starts);
    if (sections_[index].sh_type == SHT_REL) find_sequences<Elf64_Rel>(index, function, starts);
  }
  const std::vector<char> table = contents<char>(lines);
  return find_line({table.data(), table.size()}, starts, function.st_value + offset);
}

}  // namespace ncclguard::fault
