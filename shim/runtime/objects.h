// The loaded programs and libraries, read without the loader's lock, which a crash may find held for good.
// Another thread's dlclose can make this fault, so call it through run_recoverable().
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace ncclguard::runtime {

class LoadedObject {
 public:
  static std::optional<LoadedObject> holding(uintptr_t address);

  // As dl_iterate_phdr, with only the name, the load bias and the segments of each object.
  using Visitor = int (*)(dl_phdr_info* info, size_t size, void* data);
  static int visit_all(Visitor visit, void* data);

  // Without its folder; "" for the program.
  std::string_view file_name() const;

  // A symbol that it exports, or null.
  void* symbol(std::string_view name) const;

  // The name of the exported function whose code holds the address, or "". Only those that `wanted` accepts are tried.
  std::string_view exported_function(uintptr_t address, bool (*wanted)(std::string_view name)) const;

  // The names of the symbols that it takes from other objects.
  void visit_imports(void (*visit)(const char* name, void* data), void* data) const;

  // Puts it into the journal, unless it is there.
  void record() const;

 private:
  using Segment = ElfW(Phdr);

  struct Symbols;

  explicit LoadedObject(const link_map& map);
  const Segment* segment_holding(uintptr_t address) const;
  const void* dynamic_table(ElfW(Sxword) tag) const;
  std::optional<Symbols> symbols() const;

  const link_map* map_;
  std::span<const Segment> segments_;
  const Segment* found_ = nullptr;  // the one that it was asked for by
};

}  // namespace ncclguard::runtime
