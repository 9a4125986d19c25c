#include "guard/red_zones.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "callsite/libraries.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "loader/no_cancellation.h"
#include "options/options.h"
#include "progress/graph_sources.h"
#include "progress/lifetime.h"

namespace ncclguard::guard {
namespace {

using loader::driver;

constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint64_t kSmallRounding = 512;
constexpr uint64_t kLargeRounding = 2 * kMebibyte;

struct Table {
  std::mutex mutex;
  RedZones by_base;
};

std::atomic<uint32_t> g_last_serial{0};

// A context's fills go to its private stream in the order of their serials, each followed by a write of its serial.
bool start_fill(const progress::Context& context, uint64_t address, RedZone& zone) {
  static std::array<std::mutex, progress::kMaxContexts> filling;
  const loader::RelaxedCapture relaxed;
  const std::lock_guard lock(filling[context.index]);
  zone.serial = ++g_last_serial;
  return driver().cuMemsetD8Async(address, kPattern, zone.bytes, context.own_stream) == CUDA_SUCCESS &&
         driver().cuMemsetD32Async(context.own_word, zone.serial, 1, context.own_stream) == CUDA_SUCCESS;
}

template <class Result, class Use>
Result with_zone(uint64_t base, Result otherwise, Use use) {
  if (g_last_serial == 0) return otherwise;
  auto& table = progress::for_process<Table>();
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_base.find(base);
  return found != table.by_base.end() ? use(found->second) : otherwise;
}

// compute-sanitizer finds an overrun by the allocation's size, and would miss one that stays within a zone.
bool under_compute_sanitizer() {
  static const bool loaded = callsite::is_loaded("libsanitizer-collection.");
  return loaded;
}

uint32_t red_zone_bytes(const progress::Context* context, uint64_t requested) {
  if (context == nullptr || context->abandoned || context->own_word == 0 ||
      options::get().canary == format::CanaryMode::kOff || requested > UINT64_MAX - kLargeRounding ||
      progress::any_capture_open() || under_compute_sanitizer()) {
    return 0;
  }
  const uint64_t rounding = requested <= kMebibyte ? kSmallRounding : kLargeRounding;
  return std::min<uint64_t>((rounding - requested % rounding) % rounding, kBandBytes);
}

}  // namespace

PlannedZone::PlannedZone(const progress::Context* context, uint64_t requested) {
  const RedZone zone{context, requested, red_zone_bytes(context, requested)};
  if (zone.bytes != 0) loader::if_memory_allows([&] { entry_ = RedZones{{0, zone}}.extract(0); });
}

void PlannedZone::add(uint64_t base) {
  if (entry_.empty()) return;
  RedZone& zone = entry_.mapped();
  zone.checked = start_fill(*zone.context, base + zone.requested, zone);
  entry_.key() = base;
  auto& table = progress::for_process<Table>();
  const std::lock_guard lock(table.mutex);
  table.by_base.erase(base);
  table.by_base.insert(std::move(entry_));
}

// A fill that is still queued must not land in memory that has a new owner.
void before_free(uint64_t base) {
  const auto* context = with_zone<const progress::Context*>(base, nullptr, [](RedZone& zone) {
    zone.freeing = true;
    return zone.context;
  });
  if (context == nullptr || context->abandoned) return;
  const loader::NoCancellation no_cancellation;
  const loader::RelaxedCapture relaxed;
  driver().cuStreamSynchronize(context->own_stream);
}

void after_free(uint64_t base, bool freed) {
  auto& table = progress::for_process<Table>();
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_base.find(base);
  if (found != table.by_base.end() && std::exchange(found->second.freeing, false) && freed) table.by_base.erase(found);
}

void red_zones_destroyed(const progress::Context& context) {
  auto& table = progress::for_process<Table>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.by_base, [&](const auto& entry) { return entry.second.context == &context; });
}

bool retire_red_zone(uint64_t base, uint32_t serial) {
  return with_zone(base, false, [&](RedZone& zone) {
    return (serial == 0 || zone.serial == serial) && std::exchange(zone.checked, false);
  });
}

Zone red_zone_of(uint64_t base, const progress::Context& context) {
  return with_zone(base, Zone{}, [&](RedZone& zone) {
    return zone.checked && !zone.freeing && zone.context == &context
               ? Zone{base + zone.requested, zone.bytes, zone.serial}
               : Zone{};
  });
}

uint64_t size_as_requested(uint64_t base, uint64_t reported) {
  return with_zone(base, reported, [&](RedZone& zone) {
    return !zone.freeing && reported == zone.requested + zone.bytes ? zone.requested : reported;
  });
}

bool reaches_red_zone(uint64_t address, uint64_t bytes) {
  if (g_last_serial == 0 || bytes == 0) return false;
  auto& table = progress::for_process<Table>();
  const std::lock_guard lock(table.mutex);
  auto place = table.by_base.upper_bound(address);
  if (place == table.by_base.begin()) return false;
  const auto& [base, zone] = *--place;
  const uint64_t offset = address - base;
  return !zone.freeing && offset < zone.requested && bytes > zone.requested - offset;
}

}  // namespace ncclguard::guard
