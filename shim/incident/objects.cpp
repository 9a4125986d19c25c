#include "incident/objects.h"

#include <sys/auxv.h>

#include "incident/table.h"
#include "safe/build_id.h"
#include "safe/files.h"

namespace ncclguard::incident {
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

void* LoadedObject::symbol(std::string_view name) const {
  const auto* table = static_cast<const HashTable*>(dynamic_table(DT_GNU_HASH));
  const auto* symbols = static_cast<const ElfW(Sym)*>(dynamic_table(DT_SYMTAB));
  const auto* names = static_cast<const char*>(dynamic_table(DT_STRTAB));
  if (table == nullptr || table->buckets == 0) return nullptr;
  const auto* buckets =
      reinterpret_cast<const uint32_t*>(reinterpret_cast<const ElfW(Addr)*>(table + 1) + table->filter_words);
  const uint32_t* chains = buckets + table->buckets;
  for (uint32_t index = buckets[gnu_hash(name) % table->buckets]; index != 0; ++index) {
    const ElfW(Sym)& entry = symbols[index];
    if (entry.st_shndx != SHN_UNDEF && name == names + entry.st_name) {
      return reinterpret_cast<void*>(map_->l_addr + entry.st_value);
    }
    const bool ends_chain = (chains[index - table->first_symbol] & 1) != 0;
    if (ends_chain) break;
  }
  return nullptr;
}

void LoadedObject::record() const {
  const uintptr_t start = map_->l_addr + found_->p_vaddr;
  format::Module module{.end = start + found_->p_memsz, .start = start, .load_bias = map_->l_addr};
  safe::Buffer<safe::kBuildIdDigits> build_id;
  safe::write_build_id(build_id, map_->l_addr, segments_);
  module.build_id = journal::intern(build_id.view());
  for (const format::Module& known : used_slots<format::Module>()) {
    if (safe::load(known.end) == module.end && known.start == start && known.build_id == module.build_id) return;
  }
  module.path = map_->l_prev == nullptr ? journal::process().program : journal::intern(map_->l_name);
  if (auto* slot = journal::claim<format::Module>()) journal::commit(*slot, module, &format::Module::end);
}

}  // namespace ncclguard::incident
