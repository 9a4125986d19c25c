// One sticky error in one context, and what the process recorded around it.
#pragma once

#include "analysis/fault/assertion.h"
#include "analysis/records.h"
#include "symbols/core_dump.h"

namespace ncclguard::diagnosis {

inline constexpr Nanos kMillisecond = 1'000'000;

struct FaultContext {
  const Process* process = nullptr;
  format::Context context{};  // all zero where none was recorded
  int code = 0;               // 0 where the process died before any call returned the error
  Nanos time = 0;             // the first sign of it
  const Incident* noticed = nullptr;
  const format::GpuFault* record = nullptr;  // the GPU's own
  std::optional<Assertion> assertion;
  std::optional<symbols::CoreFault> autopsy;
  std::string autopsy_damage;  // why a core dump that exists could not be read

  std::string_view kernel_at_pc() const { return record != nullptr ? process->text(record->kernel) : ""; }
  bool has_global_address() const {
    return record != nullptr &&
           (record->address_kind == format::AddressKind::kPage || record->address_kind == format::AddressKind::kExact);
  }
  // A null pointer with an index added. No allocation lies this low.
  bool is_near_null() const { return has_global_address() && record->address < (uint64_t{1} << 30); }
  // With core dumps armed, a kernel that exits right after a wild store completes, and the GPU stops in a later one.
  bool dump_came_late() const { return !assertion && (autopsy ? !autopsy->block : !autopsy_damage.empty()); }
  // A multiprocessor's own exception does not hold a kernel back either. Inside a graph the next one starts at once.
  bool may_outrun_fault() const {
    return record != nullptr ? record->address_kind != format::AddressKind::kPage
                             : !assertion && code != vendor::kAssertFailed &&
                                   vendor::sticky_error(code).source == vendor::ErrorSource::kKernel;
  }
  bool may_have_finished() const { return dump_came_late() || (!kernel_at_pc().empty() && may_outrun_fault()); }
  bool comes_from_outside() const { return vendor::sticky_error(code).source == vendor::ErrorSource::kOutside; }
  bool is_mps_client() const { return (context.flags & format::kMpsClient) != 0; }
  // MPS gives one client's fault to all the clients on its GPU, and does not say whose it was.
  bool may_be_another_clients() const {
    return is_mps_client() && !comes_from_outside() && !assertion && kernel_at_pc().empty() &&
           (!autopsy || autopsy->kernel.empty());
  }
  bool marks_final() const { return (context.flags & format::kMarksFinal) != 0; }
};

// Does not read the process's history. Errors that the hardware reports of itself are left out: no kernel is to blame
// for those.
std::vector<FaultContext> fault_contexts(const Process& process);

}  // namespace ncclguard::diagnosis
