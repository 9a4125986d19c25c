// What stands in for a module's GPU code: an ELF image that has its functions' symbols and no instructions.
#pragma once

#include <elf.h>

#include <string>
#include <vector>

namespace sim {

class CodeImage {
 public:
  struct Range {
    uint64_t start;  // where the GPU runs it from, which the host cannot read
    uint32_t bytes;
  };
  Range add(const std::string& function);

 private:
  std::vector<Elf64_Sym> symbols_{1};
  std::string names_{'\0'};
  std::vector<char> image_;
};

}  // namespace sim
