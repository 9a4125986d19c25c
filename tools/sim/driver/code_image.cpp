#include "driver/code_image.h"

#include <array>
#include <cstring>

namespace sim {
namespace {

constexpr uint16_t kCudaMachine = 190;
constexpr uint32_t kCodeUnit = 128;

void append(std::vector<char>& image, const void* bytes, size_t count) {
  image.insert(image.end(), static_cast<const char*>(bytes), static_cast<const char*>(bytes) + count);
}

}  // namespace

CodeImage::Range CodeImage::add(const std::string& function) {
  static uint64_t next = uint64_t{1} << 62;
  const Range range{next, static_cast<uint32_t>(kCodeUnit * function.size()) + kCodeUnit};
  next += range.bytes;
  symbols_.push_back({.st_name = static_cast<uint32_t>(names_.size()),
                      .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                      .st_size = range.bytes});
  names_.append(function).push_back('\0');

  std::array<Elf64_Shdr, 2> sections{{{.sh_type = SHT_SYMTAB, .sh_link = 1}, {.sh_type = SHT_STRTAB}}};
  Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                    .e_machine = kCudaMachine,
                    .e_shoff = sizeof header,
                    .e_shnum = sections.size()};
  sections[0].sh_offset = sizeof header + sizeof sections;
  sections[0].sh_size = symbols_.size() * sizeof(Elf64_Sym);
  sections[1].sh_offset = sections[0].sh_offset + sections[0].sh_size;
  sections[1].sh_size = names_.size();
  image_.clear();
  append(image_, &header, sizeof header);
  append(image_, &sections, sizeof sections);
  append(image_, symbols_.data(), sections[0].sh_size);
  append(image_, names_.data(), names_.size());
  return range;
}

}  // namespace sim
