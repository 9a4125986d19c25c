#include "runtime/raw_exit.h"

#include <algorithm>
#include <string_view>

#include "journal/journal.h"
#include "runtime/objects.h"

namespace ncclguard::runtime {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostBytes = 4 << 20;  // runtimes are linked first
constexpr size_t kLongestSequence = 32;

#if defined(__x86_64__)
constexpr std::string_view kLoadsNumber[] = {"\xb8\xe7\0\0\0"sv, "\xc7\xc0\xe7\0\0\0"sv};  // mov $231, %eax or %rax
constexpr std::string_view kSystemCall = "\x0f\x05"sv;
#else
constexpr std::string_view kLoadsNumber[] = {"\xc8\x0b\x80\xd2"sv, "\xc8\x0b\x80\x52"sv};  // mov x8 or w8, 94
constexpr std::string_view kSystemCall = "\x01\0\0\xd4"sv;
#endif

bool calls_exit_group(std::string_view code) {
  for (const std::string_view load : kLoadsNumber) {
    for (size_t at = code.find(load); at != std::string_view::npos; at = code.find(load, at + 1)) {
      if (code.substr(at, kLongestSequence).find(kSystemCall) != std::string_view::npos) return true;
    }
  }
  return false;
}

// The program is the first object.
int look_at_program(dl_phdr_info* program, size_t, void*) {
  for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_X)) != (PF_R | PF_X)) continue;
    const auto* code = reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
    if (calls_exit_group({code, std::min<size_t>(segment.p_filesz, kMostBytes)}))
      safe::set_bits(journal::process().flags, format::kMayExitUnseen);
  }
  return 1;
}

}  // namespace

void detect_raw_exit() { LoadedObject::visit_all(look_at_program, nullptr); }

}  // namespace ncclguard::runtime
