#include "symbols/native_symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "symbols/files.h"

namespace ncclguard::symbols {

struct NativeSymbols::Binary {
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session{nullptr, dwfl_end};
  Dwfl_Module* module = nullptr;
  std::string problem;
  std::map<uint64_t, NativeLookup> known;  // a search takes milliseconds in a large library
};

namespace {

// The library's own search may turn to the network, and knows no sysroot.
int no_debug_file(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word, char**) {
  return -1;
}
constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = no_debug_file};

// The places where a module or its separate debug file may be, the latter first.
std::vector<std::string> candidates(const std::string& sysroot, const std::string& path, const std::string& build_id) {
  const std::string name(base_name(path));
  const std::string folder = path.substr(0, path.size() - name.size());
  std::vector<std::string> paths;
  const auto add_under = [&](const std::string& root) {
    if (build_id.size() > 2) {
      paths.push_back(
          fmt::format("{}/usr/lib/debug/.build-id/{}/{}.debug", root, build_id.substr(0, 2), build_id.substr(2)));
      paths.push_back(fmt::format("{}{}.debug", root, path));
      paths.push_back(fmt::format("{}{}.debug/{}.debug", root, folder, name));
    }
    paths.push_back(root + path);
  };
  if (!sysroot.empty()) {
    add_under(sysroot);
    paths.push_back(sysroot + "/" + name);
  }
  add_under("");
  return paths;
}

std::string build_id_of(Dwfl_Module* module) {
  const unsigned char* bits = nullptr;
  GElf_Addr where = 0;
  Dwarf_Addr bias = 0;
  dwfl_module_getelf(module, &bias);
  const int length = std::max(dwfl_module_build_id(module, &bits, &where), 0);
  return fmt::format("{:02x}", fmt::join(std::span(bits, static_cast<size_t>(length)), ""));
}

std::string symbol_at(Dwfl_Module* module, uint64_t address) {
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* name = dwfl_module_addrinfo(module, address, &offset, &symbol, nullptr, nullptr, nullptr);
  if (name == nullptr || offset >= symbol.st_size) return {};
  const std::string_view versioned = name;
  return std::string(versioned.substr(0, versioned.find('@')));
}

// Clang writes no index of addresses, so the units are then asked one by one.
Dwarf_Die* unit_at(Dwfl_Module* module, uint64_t address) {
  Dwarf_Addr bias = 0;
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  if (unit != nullptr && dwarf_haspc(unit, address) > 0) return unit;
  unit = nullptr;
  while ((unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr && dwarf_haspc(unit, address) <= 0) {
  }
  return unit;
}

std::string string_attribute(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
  return text == nullptr ? "" : text;
}

Dwarf_Word number_attribute(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : 0;
}

NativeFunction located(Dwarf_Die* unit, const char* file, uint64_t line) {
  if (file == nullptr || line == 0) return {};
  const std::string folder = file[0] == '/' ? "" : string_attribute(unit, DW_AT_comp_dir);
  return {.file = folder.empty() ? file : folder + "/" + file, .line = static_cast<uint32_t>(line)};
}

// Collects the inlined calls that hold the address, outermost first. Lambdas and members of local classes lie within
// entries that do not hold their code, so those are searched too.
bool find_inlined(Dwarf_Die* parent, uint64_t address, int depth, std::vector<Dwarf_Die>& calls) {
  constexpr int kDeepest = 256;
  Dwarf_Die child;
  if (depth > kDeepest || dwarf_child(parent, &child) != 0) return false;
  do {
    const bool holds = dwarf_haspc(&child, address) > 0;
    if (holds && dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    if (find_inlined(&child, address, depth + 1, calls) || holds) return true;
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

// The last of them is the function that the symbol table names, and is left unnamed.
std::vector<NativeFunction> functions_in(Dwarf_Die* unit, uint64_t address) {
  Dwarf_Line* row = dwarf_getsrc_die(unit, address);
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return {{}};
  std::vector<NativeFunction> functions{located(unit, dwarf_linesrc(row, nullptr, nullptr), line)};

  std::vector<Dwarf_Die> calls;
  Dwarf_Files* files = nullptr;
  if (dwarf_getsrcfiles(unit, &files, nullptr) == 0) find_inlined(unit, address, 0, calls);
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    const std::string mangled = string_attribute(&*call, DW_AT_linkage_name);
    functions.back().symbol = mangled.empty() ? string_attribute(&*call, DW_AT_name) : mangled;
    const char* file = dwarf_filesrc(files, number_attribute(&*call, DW_AT_call_file), nullptr, nullptr);
    functions.push_back(located(unit, file, number_attribute(&*call, DW_AT_call_line)));
  }
  return functions;
}

}  // namespace

NativeSymbols::NativeSymbols(std::string sysroot) : sysroot_(std::move(sysroot)) {}
NativeSymbols::~NativeSymbols() = default;

std::unique_ptr<NativeSymbols::Binary> NativeSymbols::find_binary(const std::string& path,
                                                                  const std::string& build_id) const {
  auto binary = std::make_unique<Binary>();
  binary->problem = "was not found";
  for (const std::string& candidate : candidates(sysroot_, path, build_id)) {
    File file(candidate);
    if (!file) continue;
    binary->session.reset(dwfl_begin(&kCallbacks));
    Dwfl_Module* module = dwfl_report_elf(binary->session.get(), "", candidate.c_str(), file.descriptor(), 0, true);
    binary->problem = "is not the build that ran";
    if (module == nullptr) continue;
    file.release();
    if (dwfl_report_end(binary->session.get(), nullptr, nullptr) != 0 || build_id_of(module) != build_id) continue;
    binary->module = module;
    binary->problem = "has no symbols for it";
    break;
  }
  return binary;
}

NativeLookup NativeSymbols::look_up(const std::string& path, const std::string& build_id, uint64_t address) {
  std::unique_ptr<Binary>& binary = binaries_[{path, build_id}];
  if (!binary) binary = find_binary(path, build_id);
  const auto [entry, is_new] = binary->known.try_emplace(address);
  NativeLookup& found = entry->second;
  if (!is_new) return found;

  const std::string symbol = binary->module == nullptr ? "" : symbol_at(binary->module, address);
  if (symbol.empty()) return found = {.problem = binary->problem};
  Dwarf_Die* unit = unit_at(binary->module, address);
  found.functions = unit == nullptr ? std::vector<NativeFunction>(1) : functions_in(unit, address);
  found.functions.back().symbol = symbol;
  return found;
}

}  // namespace ncclguard::symbols
