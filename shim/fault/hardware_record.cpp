#include "fault/hardware_record.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <utility>

#include "safe/system.h"

namespace ncclguard::fault {
namespace {

using format::Access;
using format::AddressKind;

constexpr size_t kMostRecords = 16;
// Shared and local memory are addressed by 32-bit offsets.
constexpr uint64_t kOffsetLimit = uint64_t{1} << 32;

struct Fetched {
  uint32_t thread = 0;  // 0 for a free slot
  uint32_t object = 0;
  bool asked_for_page = false;
  HardwareRecord record;
};

std::mutex g_mutex;
constinit std::array<Fetched, kMostRecords> g_fetched;
size_t g_next = 0;

// One fault takes several calls, each for a range of multiprocessors.
Fetched& fetched_from(uint32_t object) {
  for (Fetched& each : g_fetched) {
    if (each.thread == safe::thread_id() && each.object == object) return each;
  }
  return g_fetched[g_next++ % kMostRecords] = {safe::thread_id(), object};
}

void add_warp_error(HardwareRecord& record, const vendor::SmErrors::Sm& sm) {
  if (sm.pc != 0) {
    record.lowest_pc = record.lowest_pc != 0 ? std::min(record.lowest_pc, sm.pc) : sm.pc;
    record.highest_pc = std::max(record.highest_pc, sm.pc);
  }
  const auto kind = static_cast<uint16_t>(sm.warp_error);
  const bool has_address =
      kind == vendor::kWarpOutOfRange || kind == vendor::kWarpMisaligned || kind == vendor::kWarpWrongSpace;
  if (!has_address || sm.address == 0 || record.address_kind != AddressKind::kNotObserved) return;
  record.address = sm.address;
  record.address_kind =
      kind == vendor::kWarpOutOfRange && sm.address < kOffsetLimit ? AddressKind::kOffset : AddressKind::kExact;
}

Access access_of(uint32_t mmu_access) {
  if (mmu_access == vendor::kMmuRead) return Access::kRead;
  if (mmu_access == vendor::kMmuWrite) return Access::kWrite;
  return mmu_access == vendor::kMmuAtomic || mmu_access == vendor::kMmuWeakAtomic ? Access::kAtomic
                                                                                  : Access::kNotObserved;
}

void add_page(HardwareRecord& record, Ioctl ioctl, int device, const vendor::Control& like) {
  vendor::MmuFaults reply{};
  vendor::Control query{like.client, like.object, vendor::MmuFaults::kCommand, 0, &reply, sizeof reply};
  if (ioctl(device, vendor::kControlRequest, &query) != 0 || query.status != 0) return;
  if (reply.count == 0 || reply.count > vendor::MmuFaults::kMostFaults) return;
  record.address_kind = AddressKind::kPage;
  record.address = reply.faults[0].page;
  record.access = access_of(reply.faults[0].access);
}

}  // namespace

void observe_control(Ioctl ioctl, int device, const vendor::Control& control) {
  if (control.command != vendor::SmErrors::kCommand || control.status != 0 || control.flags != 0) return;
  const auto* reply = static_cast<const vendor::SmErrors*>(control.parameters);
  if (control.bytes != sizeof *reply || reply == nullptr || reply->count > vendor::SmErrors::kMostSms) return;
  const auto sms = std::span(reply->sms).first(reply->count);
  if (reply->mmu_faulted == 0 && std::ranges::all_of(sms, [](const auto& sm) { return sm.warp_error == 0; })) return;

  std::unique_lock lock(g_mutex);
  Fetched& fetched = fetched_from(control.object);
  for (const vendor::SmErrors::Sm& sm : sms) {
    if (sm.warp_error != 0) add_warp_error(fetched.record, sm);
  }
  if (reply->mmu_faulted == 0 || std::exchange(fetched.asked_for_page, true)) return;
  HardwareRecord record = fetched.record;
  lock.unlock();
  add_page(record, ioctl, device, control);
  lock.lock();
  fetched_from(control.object).record = record;
}

std::optional<HardwareRecord> take_hardware_record(bool of_any_thread) {
  const std::lock_guard lock(g_mutex);
  std::optional<HardwareRecord> newest;
  for (size_t age = 1; age <= kMostRecords; ++age) {
    Fetched& each = g_fetched[(g_next - age) % kMostRecords];
    if (each.thread == 0 || (!of_any_thread && each.thread != safe::thread_id())) continue;
    if (!newest) newest = each.record;
    each.thread = 0;
  }
  return newest;
}

}  // namespace ncclguard::fault
