#include "report/wording/fault_address.h"

#include "analysis/fault/address.h"

namespace ncclguard::report {
namespace {

using format::Access;
using format::AddressKind;

// By Relation.
constexpr std::array kRelations{"null", "inside", "past_end", "before_start", "freed", "far"};

std::string_view access_word(Access access) {
  return access == Access::kRead     ? "read"
         : access == Access::kWrite  ? "write"
         : access == Access::kAtomic ? "atomic"
                                     : "";
}

std::string access_phrase(const FaultContext& fault) {
  const format::GpuFault& record = *fault.record;
  const std::string address = hex(record.address);
  if (record.address_kind == AddressKind::kOffset)
    return fmt::format("offset {} is outside shared or local memory", address);
  if (record.address_kind == AddressKind::kExact)
    return (fault.code == vendor::kMisalignedAddress ? "misaligned access to " : "access to ") + address;
  return (record.access == Access::kRead     ? "read of page "
          : record.access == Access::kWrite  ? "write to page "
          : record.access == Access::kAtomic ? "atomic on page "
                                             : "access to page ") +
         address;
}

std::string at(const std::optional<SourceSite>& site) { return site ? " at " + brief(*site) : ""; }

// Of a page, only its start is known.
std::string neighbour_phrase(const Neighbour& it, const std::optional<SourceSite>& allocated,
                             const std::optional<SourceSite>& freed) {
  const std::string block =
      fmt::format("the {} allocated{}", size_phrase(it.bytes), allocated ? at(allocated) : " at " + hex(it.address));
  const bool adjoins = it.distance <= format::kFaultPageBytes;
  const std::string distance = adjoins ? "just" : size_phrase(it.distance);
  switch (it.relation) {
      // clang-format off
    case Relation::kNull: return "a null pointer or near one";
    case Relation::kInside: return fmt::format("{} into {}", size_phrase(it.distance), block);
    case Relation::kPastEnd: return fmt::format("{} past the end of {}", distance, block);
    case Relation::kBeforeStart: return fmt::format("{} before the start of {}", distance, block);
    case Relation::kFreed: return fmt::format("inside {} and {}{}", block, it.freed->event == format::MemoryEvent::kUnmap ? "unmapped" : "freed", at(freed));
    default: return "far from every allocation of device memory";
      // clang-format on
  }
}

void add_site(const std::string& key, const std::optional<SourceSite>& site, Description& out) {
  if (!site) return out.add({{key, nullptr}});
  out.add({{key + ".file", site->file}, {key + ".line", site->line}, {key + ".function", site->function}});
}

std::string note_neighbour(const Job& job, const Fault& fault, Description& out) {
  const std::optional<Neighbour> it = neighbour_of(fault.context, fault.attribution);
  if (!it) return {};
  const Process& process = *fault.context.process;
  const std::optional<SourceSite> allocated = job.site(process, it->allocated_at);
  const std::optional<SourceSite> freed = job.site(process, it->freed != nullptr ? it->freed->site : 0);
  out.add({{"fault.allocation.relation", kRelations.at(static_cast<size_t>(it->relation))}});
  if (it->bytes != 0) {
    out.add({{"fault.allocation.address", hex(it->address)},
             {"fault.allocation.bytes", it->bytes},
             {"fault.allocation.distance", it->distance}});
    add_site("fault.allocation.site", allocated, out);
  }
  if (it->freed != nullptr) add_site("fault.allocation.freed_at", freed, out);
  return ", " + neighbour_phrase(*it, allocated, freed);
}

void note_instruction(const FaultContext& fault, Description& out) {
  const format::GpuFault& record = *fault.record;
  std::string line = fmt::format("{}+{:#x}", symbols::short_name(std::string(fault.kernel_at_pc())), record.pc_offset);
  out.add({{"fault.pc_offset", record.pc_offset}});
  if (const std::string_view file = fault.process->text(record.file); !file.empty()) {
    line += fmt::format(" at {}:{}", symbols::base_name(file), record.line);
    out.add({{"fault.source.file", file}, {"fault.source.line", record.line}});
  }
  out.line("code", line);
}

}  // namespace

void note_gpu_record(const Job& job, const Fault& fault, Description& out) {
  const FaultContext& context = fault.context;
  out.add({{"fault.address", nullptr},
           {"fault.access", nullptr},
           {"fault.pc_offset", nullptr},
           {"fault.allocation", nullptr}});
  if (context.has_global_address() ||
      (context.record != nullptr && context.record->address_kind == AddressKind::kOffset)) {
    const AddressKind kind = context.record->address_kind;
    out.add({{"fault.address", hex(context.record->address)},
             {"fault.address_kind", kind == AddressKind::kPage    ? "page"
                                    : kind == AddressKind::kExact ? "exact"
                                                                  : "offset"}});
    if (const std::string_view access = access_word(context.record->access); !access.empty())
      out.add({{"fault.access", access}});
    out.line("address", access_phrase(context) + note_neighbour(job, fault, out));
  } else if (context.code == vendor::kIllegalAddress || context.code == vendor::kMisalignedAddress) {
    out.line("address", or_not_observed(""));
  }
  if (!context.kernel_at_pc().empty()) {
    note_instruction(context, out);
  } else if (context.autopsy && !context.autopsy->function.empty()) {
    out.add({{"fault.pc_offset", context.autopsy->pc_offset}});
  }
}

}  // namespace ncclguard::report
