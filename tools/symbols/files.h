// Opening files whose paths come from a dossier, and so may be anything.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dossier/process.h"

namespace ncclguard::symbols {

// A regular file, open for reading. Pipes and devices are never opened.
class File {
 public:
  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  void release() { descriptor_ = -1; }  // someone else closes it
  uint64_t size() const { return size_; }
  dossier::WallTime modified() const { return modified_; }
  std::string read() const;  // short where the file cannot be read to its end

 private:
  int descriptor_ = -1;
  uint64_t size_ = 0;
  dossier::WallTime modified_ = 0;
};

inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// That line of a source file that the process ran, trimmed. Empty where the file cannot be read, or where it is
// outside the sysroot and was changed after the process started.
std::string source_line(const dossier::Process& process, const std::string& sysroot, std::string file, uint32_t line);

}  // namespace ncclguard::symbols
