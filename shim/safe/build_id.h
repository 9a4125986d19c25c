// The build id of a loaded program or library. Signal-safe.
#pragma once

#include <link.h>

#include <span>

#include "safe/writer.h"

namespace ncclguard::safe {

inline constexpr size_t kBuildIdDigits = 129;  // room for the longest hash, and a NUL

// In lower-case hex; nothing where it has none.
inline void write_build_id(Writer& out, uintptr_t load_bias, std::span<const ElfW(Phdr)> segments) {
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const size_t step = segment.p_align == sizeof(uint64_t) ? sizeof(uint64_t) : sizeof(uint32_t);
    const auto round_up = [&](size_t offset) { return (offset + step - 1) / step * step; };
    const auto* bytes = reinterpret_cast<const uint8_t*>(load_bias + segment.p_vaddr);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(bytes + at);
      const size_t id = round_up(at + sizeof note + note.n_namesz);
      at = round_up(id + note.n_descsz);
      if (note.n_type != NT_GNU_BUILD_ID || id + note.n_descsz > segment.p_memsz) continue;
      if (std::memcmp(&note + 1, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0) continue;
      for (const uint8_t byte : std::span(bytes + id, note.n_descsz)) out << hex(byte, 2);
      return;
    }
  }
}

}  // namespace ncclguard::safe
