// Functions and lines of native code, from the programs and libraries themselves or from their debug files.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace ncclguard::symbols {

struct NativeFunction {
  std::string symbol;  // mangled where the file has it so
  std::string file;    // this and `line` need debug information
  uint32_t line = 0;
};

struct NativeLookup {
  std::vector<NativeFunction> functions;  // those inlined at the address first; empty where it has no symbol
  std::string problem;                    // then why, as in "was not found"
};

class NativeSymbols {
 public:
  explicit NativeSymbols(std::string sysroot);
  ~NativeSymbols();

  // `address` is as the linker saw it. Only a file with that build id is believed.
  NativeLookup look_up(const std::string& path, const std::string& build_id, uint64_t address);

 private:
  struct Binary;
  std::unique_ptr<Binary> find_binary(const std::string& path, const std::string& build_id) const;

  std::string sysroot_;
  std::map<std::pair<std::string, std::string>, std::unique_ptr<Binary>> binaries_;
};

}  // namespace ncclguard::symbols
