#include "runtime/objects.h"

#include <sys/auxv.h>
#include <unwind.h>

#include "journal/journal.h"
#include "safe/build_id.h"
#include "safe/files.h"

namespace ncclguard::runtime {
namespace {

// The layout of DT_GNU_HASH: this, then the Bloom filter, the buckets and the chains.
struct HashTable {
  uint32_t buckets;
  uint32_t first_symbol;
  uint32_t filter_words;
  uint32_t filter_shift;
};

uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const char c : name) hash = hash * 33 + static_cast<unsigned char>(c);
  return hash;
}

// For x86-64, GCC moves a function's unlikely paths, such as a call of abort(), to a part that has no exported symbol.
// The function branches there, or jumps into its middle. A jump to its start could also be a call of another function.
bool is_cold_part_of([[maybe_unused]] std::span<const uint8_t> function, [[maybe_unused]] uintptr_t address) {
#if defined(__x86_64__)
  constexpr uintptr_t kLargestPart = 1 << 16;
  const auto part_of = [](uintptr_t inside) {
    return reinterpret_cast<uintptr_t>(_Unwind_FindEnclosingFunction(reinterpret_cast<void*>(inside + 1)));
  };
  const uintptr_t part = part_of(address);
  for (size_t at = 2; part != 0 && at + sizeof(int32_t) <= function.size(); ++at) {
    const bool branches = function[at - 2] == 0x0f && (function[at - 1] & 0xf0) == 0x80;
    if (!branches && function[at - 1] != 0xe9) continue;
    int32_t distance = 0;
    std::memcpy(&distance, &function[at], sizeof distance);
    const uintptr_t target = reinterpret_cast<uintptr_t>(&function[at]) + sizeof distance + distance;
    if (target - part < kLargestPart && (branches || target != part) && part_of(target) == part) return true;
  }
#endif
  return false;
}

}  // namespace

// A library's ELF header is the first thing mapped, at its load bias.
LoadedObject::LoadedObject(const link_map& map) : map_(&map) {
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(map.l_addr);
  if (map.l_prev == nullptr) {
    segments_ = {reinterpret_cast<const Segment*>(getauxval(AT_PHDR)), getauxval(AT_PHNUM)};
  } else if (header != nullptr && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0) {
    segments_ = {reinterpret_cast<const Segment*>(map.l_addr + header->e_phoff), header->e_phnum};
  }
}

std::optional<LoadedObject> LoadedObject::holding(uintptr_t address) {
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    // Only an object that begins below the address is read at all.
    if (map->l_addr > address) continue;
    LoadedObject object(*map);
    object.found_ = object.segment_holding(address);
    if (object.found_ != nullptr) return object;
  }
  return std::nullopt;
}

int LoadedObject::visit_all(Visitor visit, void* data) {
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    const LoadedObject object(*map);
    dl_phdr_info info{.dlpi_addr = map->l_addr,
                      .dlpi_name = map->l_name,
                      .dlpi_phdr = object.segments_.data(),
                      .dlpi_phnum = static_cast<ElfW(Half)>(object.segments_.size())};
    // The short size also keeps libgcc from using its cache, which only the loader's lock protects.
    if (const int result = visit(&info, offsetof(dl_phdr_info, dlpi_adds), data)) return result;
  }
  return 0;
}

const LoadedObject::Segment* LoadedObject::segment_holding(uintptr_t address) const {
  for (const Segment& segment : segments_) {
    if (segment.p_type == PT_LOAD && address - map_->l_addr - segment.p_vaddr < segment.p_memsz) return &segment;
  }
  return nullptr;
}

std::string_view LoadedObject::file_name() const { return safe::base_name(map_->l_name); }

// The loader has relocated these entries, except where it cannot write to them.
const void* LoadedObject::dynamic_table(ElfW(Sxword) tag) const {
  for (const ElfW(Dyn)* entry = map_->l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    const uintptr_t address = entry->d_un.d_ptr;
    if (entry->d_tag == tag) return reinterpret_cast<void*>(address < map_->l_addr ? address + map_->l_addr : address);
  }
  return nullptr;
}

// The dynamic symbol table. The entries before `first_hashed` are imports, and each bucket starts a run of the rest.
struct LoadedObject::Symbols {
  const ElfW(Sym) * entries;
  const char* names;
  uint32_t first_hashed;
  std::span<const uint32_t> buckets;

  template <class Test>
      const ElfW(Sym) * find_in(uint32_t bucket, Test test) const {
    const uint32_t* chains = buckets.data() + buckets.size();
    for (uint32_t index = bucket; index != 0; ++index) {
      const ElfW(Sym)& entry = entries[index];
      if (entry.st_shndx != SHN_UNDEF && test(entry)) return &entry;
      const bool ends_chain = (chains[index - first_hashed] & 1) != 0;
      if (ends_chain) break;
    }
    return nullptr;
  }
};

std::optional<LoadedObject::Symbols> LoadedObject::symbols() const {
  const auto* table = static_cast<const HashTable*>(dynamic_table(DT_GNU_HASH));
  if (table == nullptr || table->buckets == 0) return std::nullopt;
  const auto* buckets =
      reinterpret_cast<const uint32_t*>(reinterpret_cast<const ElfW(Addr)*>(table + 1) + table->filter_words);
  return Symbols{static_cast<const ElfW(Sym)*>(dynamic_table(DT_SYMTAB)),
                 static_cast<const char*>(dynamic_table(DT_STRTAB)),
                 table->first_symbol,
                 {buckets, table->buckets}};
}

void* LoadedObject::symbol(std::string_view name) const {
  const std::optional<Symbols> table = symbols();
  if (!table) return nullptr;
  const ElfW(Sym)* found =
      table->find_in(table->buckets[gnu_hash(name) % table->buckets.size()],
                     [&](const ElfW(Sym) & entry) { return name == table->names + entry.st_name; });
  return found != nullptr ? reinterpret_cast<void*>(map_->l_addr + found->st_value) : nullptr;
}

std::string_view LoadedObject::exported_function(uintptr_t address, bool (*wanted)(std::string_view name)) const {
  const std::optional<Symbols> table = symbols();
  if (!table) return {};
  const auto holds_it = [&](const ElfW(Sym) & entry) {
    if (ELF64_ST_TYPE(entry.st_info) != STT_FUNC || !wanted(table->names + entry.st_name)) return false;
    const uintptr_t start = map_->l_addr + entry.st_value;
    return address - start < entry.st_size ||
           is_cold_part_of({reinterpret_cast<const uint8_t*>(start), entry.st_size}, address);
  };
  for (const uint32_t bucket : table->buckets) {
    if (const ElfW(Sym)* found = table->find_in(bucket, holds_it)) return table->names + found->st_name;
  }
  return {};
}

void LoadedObject::visit_imports(void (*visit)(const char* name, void* data), void* data) const {
  const std::optional<Symbols> table = symbols();
  for (uint32_t index = 1; table && index < table->first_hashed; ++index) {
    if (table->entries[index].st_shndx == SHN_UNDEF) visit(table->names + table->entries[index].st_name, data);
  }
}

void LoadedObject::record() const {
  const uintptr_t start = map_->l_addr + found_->p_vaddr;
  format::Module module{.end = start + found_->p_memsz, .start = start, .load_bias = map_->l_addr};
  safe::Buffer<safe::kBuildIdDigits> build_id;
  safe::write_build_id(build_id, map_->l_addr, segments_);
  module.build_id = journal::intern(build_id.view());
  for (const format::Module& known : journal::used_slots<format::Module>()) {
    if (safe::load(known.end) == module.end && known.start == start && known.build_id == module.build_id) return;
  }
  module.path = map_->l_prev == nullptr ? journal::process().program : journal::intern(map_->l_name);
  if (auto* slot = journal::claim<format::Module>()) journal::commit(*slot, module, &format::Module::end);
}

}  // namespace ncclguard::runtime
