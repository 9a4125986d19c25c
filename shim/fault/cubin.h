// GPU code as the driver keeps it in the process's memory: an ELF image, which may be freed or damaged in any way.
#pragma once

#include <elf.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fault/line_table.h"

namespace ncclguard::fault {

class Cubin {
 public:
  static std::optional<Cubin> at(uint64_t address);

  [[nodiscard]] std::optional<Elf64_Sym> function(std::string_view name) const;
  // Empty where the code has no line information.
  [[nodiscard]] std::optional<SourceLine> line_of(const Elf64_Sym& function, uint64_t offset) const;

 private:
  explicit Cubin(uint64_t address) : address_(address) {}

  template <class T>
  std::vector<T> read(uint64_t offset, uint64_t bytes) const;
  template <class T>
  std::vector<T> contents(size_t section) const;
  template <class Relocation>
  void find_sequences(size_t section, const Elf64_Sym& function, SequenceStarts& starts) const;

  uint64_t address_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<char> section_names_;
  std::vector<Elf64_Sym> symbols_;
  std::vector<char> symbol_names_;
};

}  // namespace ncclguard::fault
