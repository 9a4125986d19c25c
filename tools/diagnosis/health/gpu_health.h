// What NVML told one process about one of its GPUs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dossier/process.h"

namespace ncclguard::diagnosis {

enum class XidClass {
  kSoftware,   // a program's own fault
  kContained,  // bad memory, which stops only the process that touched it
  kDevice,     // stops every process on the GPU
  kLink,       // an NVLink, whose fault may lie at either end
  kOther,
};

// Every process on a GPU sees its Xids, so one of these may be a neighbour's.
struct Xid {
  int number = 0;
  format::Nanos time = 0;  // of the newest
  XidClass sort = XidClass::kOther;
  std::string_view meaning;
};

std::vector<Xid> xids(const dossier::Process& process, const format::Context& gpu);
// A neighbour on the GPU may have faulted at the same time, so this is the Xid that suits the sticky error.
std::optional<int> xid_of_fault(const std::vector<Xid>& seen, int code, format::Nanos time);
// When NVML could no longer reach it.
std::optional<format::Nanos> lost_time(const dossier::Process& process, const format::Context& gpu);

struct GpuHealth {
  bool observed = false;
  bool suspect = false;
  std::string text;  // "Xid 43 (software); ECC counters unchanged; 41 C"
};

// Counts the lack of an Xid only if they were being watched at `moment`. Of the Xids that programs cause it names
// only `own_xid`: the others say nothing about this process or about the GPU.
GpuHealth gpu_health(const dossier::Process& process, const format::Context& gpu, format::Nanos moment,
                     std::optional<int> own_xid = std::nullopt);

// Whether the two are near enough for one to explain the other.
bool close_in_time(format::Nanos one, format::Nanos other);

}  // namespace ncclguard::diagnosis
