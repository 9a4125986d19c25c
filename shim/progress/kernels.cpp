#include "progress/kernels.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory_resource>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "ncclguard/vendor/nccl.h"
#include "progress/hash.h"
#include "progress/lifetime.h"

namespace ncclguard::progress {
namespace {

using loader::driver;

constexpr unsigned kRecentBits = 12;

struct alignas(64) Entry {
  void* handle = nullptr;
  std::atomic<uint32_t> generation{0};
  std::atomic<format::Text> name{0};
  std::atomic<uint64_t> contexts{0};  // those whose function has been noted, by Context::index
  std::atomic<bool> nccl{false};
  std::atomic<bool> is_function{false};  // or else a CUkernel
  PointerSlots pointers;
};

struct Function {
  uint32_t context;  // Context::id
  format::Text name;
  uint64_t number;
};

static_assert(kMaxContexts <= 64);
uint64_t bit_of(const Context& context) { return uint64_t{1} << context.index; }

// A leak checker wants a pointer to the start of each block, and a monotonic buffer keeps only one to its end.
class KeptBlocks : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override {
    loader::reserve_one_more(blocks_);
    return blocks_.emplace_back(std::pmr::new_delete_resource()->allocate(bytes, alignment));
  }
  void do_deallocate(void*, size_t, size_t) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::vector<void*> blocks_;
};

struct Registry {
  std::mutex mutex;
  KeptBlocks blocks;
  std::pmr::monotonic_buffer_resource memory{&blocks};     // keeps the entries on a few pages
  std::pmr::unordered_map<void*, Entry> entries{&memory};  // never erased, so that `g_recent` can point into it
  std::unordered_map<const void*, Function> functions;
  uint64_t functions_noted = 0;
};

std::atomic<uint32_t> g_generation{1};
std::array<std::atomic<const Entry*>, size_t{1} << kRecentBits> g_recent;

Entry& entry_of(void* handle) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  auto [place, added] = registry.entries.try_emplace(handle);
  if (added) place->second.handle = handle;
  return place->second;
}

void set_name(Entry& entry, std::string_view name) {
  entry.name = journal::intern(name);
  entry.nccl = vendor::is_nccl_kernel(name);
}

bool driver_names_kernels() { return driver().name_of[0] != nullptr; }

void ask_name(Entry& entry, void* handle) {
  const char* name = nullptr;
  entry.is_function = driver().name_of[0](&name, handle) == CUDA_SUCCESS;
  if (!entry.is_function && driver().name_of[1] != nullptr) driver().name_of[1](&name, handle);
  set_name(entry, name != nullptr ? name : "");
}

// A CUkernel has a function in each context. Asking for it loads it, as the launch is about to.
void note_function(const Entry& entry, const Context& context) {
  auto* function = static_cast<CUfunction>(entry.handle);
  if (entry.name == 0 || !driver_names_kernels()) return;
  if (!entry.is_function) {
    const loader::CurrentContext current(context.handle);
    if (driver().function_of(&function, static_cast<CUkernel>(entry.handle)) != CUDA_SUCCESS) return;
  }
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.functions[function] = {context.id(), entry.name, ++registry.functions_noted};
}

// Without memory for an entry, the driver is asked at each launch.
[[gnu::cold, gnu::noinline]] Kernel refresh(void* handle, const Context& context, void** parameters,
                                            std::atomic<const Entry*>& recent) {
  Entry unlisted;
  Entry* entry = &unlisted;
  const bool listed = loader::if_memory_allows([&] { entry = &entry_of(handle); });
  const uint32_t generation = g_generation;
  if (entry->generation != generation) {
    if (driver_names_kernels()) ask_name(*entry, handle);
    entry->contexts = 0;
  }
  if (listed && (entry->contexts & bit_of(context)) == 0) {
    loader::if_memory_allows([&] { note_function(*entry, context); });
    entry->pointers.choose(handle, parameters);
    entry->contexts |= bit_of(context);
  }
  entry->generation = generation;
  if (listed) recent.store(entry, std::memory_order_release);
  return {entry->name, entry->nccl, listed ? &entry->pointers : nullptr};
}

}  // namespace

[[gnu::hot]] Kernel kernel_of(void* handle, const Context& context, void** parameters) {
  if (handle == nullptr) [[unlikely]]
    return {};
  auto& recent = g_recent[bucket_of<kRecentBits>(handle)];
  const Entry* entry = recent.load(std::memory_order_acquire);
  if (entry == nullptr || entry->handle != handle || entry->generation != g_generation ||
      (entry->contexts & bit_of(context)) == 0) {
    return refresh(handle, context, parameters, recent);
  }
  return {entry->name, entry->nccl, &entry->pointers};
}

[[gnu::hot]] void prefetch_kernel(void* handle) {
  __builtin_prefetch(g_recent[bucket_of<kRecentBits>(handle)].load(std::memory_order_relaxed));
}

void kernel_looked_up(void* handle, const char* name) {
  if (!driver_names_kernels()) loader::if_memory_allows([&] { set_name(entry_of(handle), name); });
}

void kernel_aliased(void* handle, void* original) {
  if (driver_names_kernels()) return;
  loader::if_memory_allows([&] { set_name(entry_of(handle), journal::text(entry_of(original).name)); });
}

void kernels_unloaded() { ++g_generation; }

std::vector<fault::LoadedKernel> loaded_kernels(const Context& context) {
  std::vector<std::pair<uint64_t, fault::LoadedKernel>> by_age;
  {
    auto& registry = for_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    for (const auto& [function, it] : registry.functions) {
      if (it.context == context.id()) by_age.push_back({it.number, {function, it.name}});
    }
  }
  std::ranges::sort(by_age, std::ranges::greater(), [](const auto& it) { return it.first; });
  std::vector<fault::LoadedKernel> kernels;
  kernels.reserve(by_age.size());
  for (const auto& [number, kernel] : by_age) kernels.push_back(kernel);
  return kernels;
}

}  // namespace ncclguard::progress
