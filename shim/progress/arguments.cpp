#include "progress/arguments.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "journal/journal.h"
#include "loader/driver.h"
#include "progress/allocations.h"
#include "progress/streams.h"
#include "safe/racy.h"

namespace ncclguard::progress {
namespace {

constexpr unsigned kIndexShift = 16;
// More than the launches that the driver lets a few streams queue.
constexpr size_t kKeptLaunches = 4096;

struct alignas(64) Kept {
  uint64_t launch;
  std::array<uint64_t, PointerSlots::kMost> pointers;
};

// Null before the first launch, and without memory.
std::atomic<Kept*> g_kept_launches{nullptr};

void map_kept_launches() {
  static void* const pages =
      mmap(nullptr, kKeptLaunches * sizeof(Kept), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages != MAP_FAILED) g_kept_launches = static_cast<Kept*>(pages);
}

bool may_be_address(uint64_t word) { return word > UINT32_MAX && word >> 57 == 0; }

// Whether some steps of that many elements, of any usual size, end a little below the address.
bool strides_to(uint64_t address, uint64_t pointer, uint64_t stride) {
  constexpr uint64_t kWithinRow = 4 << 20;
  if (address <= pointer) return false;
  return std::ranges::any_of(std::array{1, 2, 4, 8}, [&](uint64_t bytes) {
    return address - pointer >= stride * bytes && (address - pointer) % (stride * bytes) < kWithinRow;
  });
}

uint64_t word_at(const void* bytes, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, static_cast<const char*>(bytes) + offset, sizeof word);
  return word;
}

template <class Visit>
void visit_words(const void* bytes, size_t size, size_t index, Visit visit) {
  for (size_t offset = 0; bytes != nullptr && offset + sizeof(uint64_t) <= size; offset += sizeof(uint64_t)) {
    if (const uint64_t word = word_at(bytes, offset); may_be_address(word)) visit(word, index, offset);
  }
}

// Calls `visit` with each word that may be an address, its parameter's index, and its offset in that.
template <class Visit>
void visit_parameters(void* kernel, void** parameters, Visit visit) {
  for (const auto parameter_of : loader::driver().parameter_of) {
    size_t index = 0;
    size_t offset = 0;
    size_t size = 0;
    for (; parameter_of != nullptr && parameter_of(kernel, index, &offset, &size) == CUDA_SUCCESS; ++index) {
      visit_words(parameters[index], size, index, visit);
    }
    if (index != 0) break;
  }
}

}  // namespace

std::vector<uint64_t> pointers_among(void* kernel, void** parameters, void** extra) {
  std::vector<uint64_t> words;
  const auto add = [&](uint64_t word, size_t /*index*/, size_t /*offset*/) { words.push_back(word); };
  if (parameters != nullptr) {
    visit_parameters(kernel, parameters, add);
    return words;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(extra[1]);
  }
  visit_words(buffer, size, 0, add);
  return words;
}

// Words that point into an allocation come first. Others may dangle, or be no pointers at all.
void PointerSlots::choose(void* kernel, void** parameters) {
  map_kept_launches();
  std::array<uint32_t, kMost> chosen{};
  std::array<uint32_t, kMost> others{};
  size_t count = 0;
  size_t other_count = 0;
  if (parameters != nullptr) {
    visit_parameters(kernel, parameters, [&](uint64_t word, size_t index, size_t offset) {
      const auto slot = static_cast<uint32_t>((index + 1) << kIndexShift | offset);
      if (count < kMost && find_allocation(word, 0)) {
        chosen[count++] = slot;
      } else if (other_count < kMost) {
        others[other_count++] = slot;
      }
    });
  }
  std::copy_n(others.begin(), kMost - count, chosen.begin() + count);
  std::copy(chosen.begin(), chosen.end(), slots_.begin());
}

[[gnu::hot]] void PointerSlots::keep(uint64_t launch, void** parameters) const {
  Kept* const all = g_kept_launches;
  if (all == nullptr || parameters == nullptr) [[unlikely]]
    return;
  // Only a fault reads these, and it can do with a launch that is being made at that moment.
  safe::racy([&] {
    Kept& kept = all[launch % kKeptLaunches];
    kept = {launch};
    for (size_t index = 0; index < kMost; ++index) {
      const uint32_t slot = slots_[index].load(std::memory_order_relaxed);
      const void* parameter = slot != 0 ? parameters[(slot >> kIndexShift) - 1] : nullptr;
      if (parameter == nullptr) break;
      kept.pointers[index] = word_at(parameter, static_cast<uint16_t>(slot));
    }
    __builtin_prefetch(&all[(launch + 1) % kKeptLaunches], 1);
  });
}

uint16_t PointerTest::flags_for(std::span<const uint64_t> pointers) const {
  uint16_t flags = 0;
  for (const uint64_t pointer : pointers) {
    if (!may_be_address(pointer)) continue;
    if (at_fault.holds(pointer)) flags |= format::kPointsAtFault;
    if (allocation.holds(pointer)) flags |= format::kUsesAllocation;
    const auto is_stride = [&](uint64_t word) {
      return may_be_address(word) && strides_to(below_fault.end, pointer, word);
    };
    if (below_fault.holds(pointer) || std::ranges::any_of(pointers, is_stride)) flags |= format::kReachesFault;
  }
  return flags;
}

void flag_launches(const Context& context, const PointerTest& test) {
  const Kept* const all = g_kept_launches;
  for (size_t index = 0; all != nullptr && index < kKeptLaunches; ++index) {
    const Kept kept = safe::racy([&] { return all[index]; });
    const uint16_t flags = test.flags_for(kept.pointers);
    format::Launch* launch = flags != 0 ? journal::find<format::Launch>(kept.launch) : nullptr;
    const auto holds_it = [&](const Stream* it) { return it->id() == launch->stream && it->context == &context; };
    if (launch != nullptr && std::ranges::any_of(all_streams(), holds_it)) safe::set_bits(launch->flags, flags);
  }
}

}  // namespace ncclguard::progress
