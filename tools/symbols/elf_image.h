// The sections and functions of a 64-bit ELF image in memory, which may be damaged in any way.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace ncclguard::symbols {

// A record that may be shorter than the reader expects, since tables grow at their end. Missing fields read as 0.
struct Row {
  std::string_view bytes;

  template <class T>
  T get(size_t offset) const {
    T value{};
    if (offset + sizeof(T) <= bytes.size()) std::memcpy(&value, bytes.data() + offset, sizeof(T));
    return value;
  }
};

struct ElfSection {
  uint32_t type = 0;
  uint32_t link = 0;
  uint32_t info = 0;
  uint64_t row_bytes = 0;
  std::string_view bytes;

  uint64_t rows() const { return row_bytes == 0 ? 0 : bytes.size() / row_bytes; }
  Row row(uint64_t index) const { return index < rows() ? Row{bytes.substr(index * row_bytes, row_bytes)} : Row{}; }
};

// By index. Empty where the image is not ELF, or is cut short, or its sections hold more than it does.
std::vector<ElfSection> elf_sections(std::string_view image);

struct ElfFunction {
  std::string_view name;
  uint64_t start = 0;
  uint64_t size = 0;
  uint8_t other = 0;  // st_other
};

// The defined functions that hold an address.
std::vector<ElfFunction> elf_functions_at(std::string_view image, uint64_t address);

}  // namespace ncclguard::symbols
