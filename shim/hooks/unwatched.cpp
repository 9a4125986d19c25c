#include "hooks/unwatched.h"

#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "callsite/libraries.h"
#include "graph/executable.h"
#include "loader/lookup.h"
#include "loader/nccl_library.h"
#include "ncclguard/sites.h"
#include "runtime/arming.h"
#include "runtime/objects.h"
#include "safe/lock.h"
#include "safe/writer.h"

namespace ncclguard::hooks {
namespace {

struct KnownCall {
  std::string_view name;
  bool in_every_version = false;  // or else a later one, such as "_v3", is another call
};

constexpr KnownCall kKnownCalls[] = {
#define HOOK(symbol, name, ...) {#symbol}, {#name},
#define STREAM_HOOK(symbol, suffix, name, ...) {#symbol}, {#symbol #suffix}, {#name},
#define RUNTIME_HOOK(...)
#define PASS(name) {#name, true},
#include "hooks/cuda.def"
#undef HOOK
#define HOOK(name, ...) {#name},
#define LATER_HOOK(name, ...) {#name},
#include "hooks/nccl.def"
};

constexpr std::string_view kWordsOfWork[] = {"Async", "Cpy", "Launch", "Memcpy", "Memset", "Synchronize", "Wait"};

constexpr std::string_view kExecutablePrefix = "cuGraphExec";

constexpr size_t kMostNames = 32;
using Name = safe::Buffer<80>;

safe::LockWord g_lock{0};  // guards the next three
constinit std::array<Name, kMostNames> g_keys;
size_t g_noted = 0;
size_t g_written = 0;

std::atomic<uint64_t> g_libraries_seen{0};

bool has_prefix(std::string_view symbol, std::string_view prefix) {
  return symbol.starts_with(prefix) && symbol.size() > prefix.size() && symbol[prefix.size()] >= 'A' &&
         symbol[prefix.size()] <= 'Z';
}

// The calls for a graph's nodes and OpenGL's buffers have such words too.
bool suggests_work(std::string_view name) {
  if (name.starts_with(kExecutablePrefix)) return true;
  if (name.starts_with("cuGL") || sites::contains(name, "Node")) return false;
  return std::any_of(std::begin(kWordsOfWork), std::end(kWordsOfWork),
                     [&](std::string_view word) { return sites::contains(name, word); });
}

// The ring of facts must never wrap, and two threads of the shim's may each be about to add one.
void write_new_keys() {
  const format::Section& ring = journal::section<format::Fact>();
  for (; g_written < g_noted && safe::load(ring.claimed) + 3 <= ring.capacity; ++g_written) {
    format::Fact fact{
        .time = safe::now(), .key = journal::intern(g_keys[g_written].view()), .value = journal::intern("1")};
    journal::append(fact);
  }
}

// Plug-ins and other projects have functions named like NCCL's. Only NCCL's own have a twin for profilers.
bool is_nccls_own(std::string_view symbol) {
  Name twin;
  twin << 'p' << symbol;
  return loader::find_beside(nullptr, twin.c_str(), loader::kNcclFamily) != nullptr;
}

bool is_drivers_own(const char* symbol) { return loader::find_beside(nullptr, symbol, "libcuda.") != nullptr; }

struct Imports {
  std::array<Name, kMostNames> names;
  size_t count = 0;
};

void list_if_unknown(const char* symbol, void* list) {
  auto& imports = *static_cast<Imports*>(list);
  if (imports.count < kMostNames && is_unknown_work(symbol)) imports.names[imports.count++] << symbol;
}

int list_unknown_imports(dl_phdr_info* object, size_t /*size*/, void* list) {
  const auto loaded = runtime::LoadedObject::holding(reinterpret_cast<uintptr_t>(object->dlpi_phdr));
  if (loaded) loaded->visit_imports(list_if_unknown, list);
  return 0;
}

}  // namespace

void note_unwatched(std::string_view name) {
  const safe::KeepErrno keep_errno;
  if (name.starts_with(kExecutablePrefix) || name.starts_with("cuGraphNode")) graph::note_unknown_call(name);
  Name key;
  key << format::fact::kUnwatchedCall << name;
  const safe::TimedLock lock(g_lock, safe::kSecond);
  const auto is_key = [&](const auto& noted) { return noted.view() == key.view(); };
  if (!lock || g_noted == kMostNames || std::any_of(g_keys.begin(), g_keys.end(), is_key)) return;
  g_keys[g_noted++] << key.view();
  if (runtime::armed()) write_new_keys();
}

bool is_unknown_work(std::string_view symbol) {
  const std::string_view name = symbol.substr(0, symbol.find('_'));
  if (!has_prefix(name, "nccl") && !(has_prefix(name, "cu") && suggests_work(name))) return false;
  return std::none_of(std::begin(kKnownCalls), std::end(kKnownCalls),
                      [&](const KnownCall& known) { return known.name == (known.in_every_version ? name : symbol); });
}

void note_if_real(const char* symbol) {
  const safe::KeepErrno keep_errno;
  if (symbol[0] == 'n' ? is_nccls_own(symbol) : is_drivers_own(symbol)) note_unwatched(symbol);
}

void note_unwatched_imports() {
  if (const safe::TimedLock lock(g_lock, safe::kSecond); lock) write_new_keys();
  const uint64_t libraries = callsite::libraries_loaded();
  if (g_libraries_seen.exchange(libraries) == libraries) return;
  Imports imports;
  dl_iterate_phdr(list_unknown_imports, &imports);
  for (const Name& name : std::span(imports.names).first(imports.count)) note_if_real(name.c_str());
}

}  // namespace ncclguard::hooks
