// The dump is an ELF file of tables: devices, their grids and SMs, an SM's blocks, a block's warps, a warp's threads.
// Each table names the table and the row that it belongs to in its section's link and info. The toolkit documents
// them in extras/Debugger/include/cudacoredump.h.
#include "symbols/core_dump.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "dossier/bytes.h"
#include "symbols/elf_image.h"
#include "symbols/files.h"

namespace ncclguard::symbols {
namespace {

using dossier::Unreadable;

constexpr uint64_t kLargestDump = uint64_t{2} << 30;

enum TableType : uint32_t {
  kLoadedCubin = SHT_LOUSER + 7,
  kSms = SHT_LOUSER + 11,
  kGrids = SHT_LOUSER + 12,
  kBlocks = SHT_LOUSER + 13,
  kWarps = SHT_LOUSER + 14,
  kThreads = SHT_LOUSER + 15,
};

// Offsets within rows.
constexpr size_t kSmException = 8, kSmPcValid = 12, kSmPc = 16;
constexpr size_t kGridId = 0, kGridEntry = 24, kGridSize = 72, kGridBlockSize = 84;
constexpr size_t kBlockGrid = 0, kBlockIndex = 8;
constexpr size_t kWarpPc = 0, kWarpActive = 16, kWarpStopped = 20, kWarpPcValid = 24;
constexpr size_t kThreadPc = 0, kThreadLane = 16, kThreadIndex = 20, kThreadException = 32;

constexpr uint8_t kKernelSymbol = 0x10;  // in st_other
constexpr uint32_t kLanes = 32;

std::string exception_name(uint32_t code) {
  static constexpr std::array<std::string_view, 23> kNames{"trap",
                                                           "lane illegal address",
                                                           "lane stack overflow",
                                                           "device hardware stack overflow",
                                                           "warp illegal instruction",
                                                           "warp out-of-range address in shared or local memory",
                                                           "warp misaligned address",
                                                           "warp invalid address space",
                                                           "warp invalid PC",
                                                           "warp hardware stack overflow",
                                                           "device illegal address",
                                                           "lane misaligned address",
                                                           "warp assert",
                                                           "lane system call error",
                                                           "warp illegal address",
                                                           "system-wide atomic on memory that cannot migrate",
                                                           "invalid system-wide atomic",
                                                           "cluster out-of-range address",
                                                           "cluster target block not present",
                                                           "warp stack canary overwritten",
                                                           "tensor memory access check",
                                                           "tensor memory leak",
                                                           "call that needs a newer driver"};
  return code < kNames.size() ? std::string(kNames[code]) : fmt::format("GPU exception {}", code);
}

// What the dump knows of the place of a fault. Rows that it lacks are empty.
struct FaultLocation {
  uint32_t exception = 0;
  uint32_t threads = 0;
  uint32_t device = 0;
  Row sm, block, warp, thread;

  uint64_t pc() const {
    if (warp.get<uint32_t>(kWarpPcValid) != 0) return warp.get<uint64_t>(kWarpPc);
    if (sm.get<uint32_t>(kSmPcValid) != 0) return sm.get<uint64_t>(kSmPc);
    return thread.get<uint64_t>(kThreadPc);  // it may have run on a little
  }
};

class Dump {
 public:
  explicit Dump(std::string_view bytes) : sections_(elf_sections(bytes)) {
    if (sections_.empty()) throw Unreadable("the core dump is cut short or damaged");
  }

  // A thread with an exception; else an SM with one, whose warp has exited; else a thread that stopped at a trap.
  FaultLocation find_fault() const {
    std::optional<FaultLocation> trap;
    for (const ElfSection& table : sections_) {
      if (table.type != kThreads) continue;
      const FaultLocation place = first_marked_thread(table);
      if (place.exception != 0) return place;
      if (place.threads != 0 && !trap) trap = place;
    }
    if (const std::optional<FaultLocation> place = faulted_sm()) return *place;
    if (!trap) throw Unreadable("the core dump holds no fault");
    return *trap;
  }

  Row grid_of(const FaultLocation& place) const {
    for (const ElfSection& table : sections_) {
      if (table.type != kGrids || table.info != place.device || place.block.bytes.empty()) continue;
      for (uint64_t index = 0; index < table.rows(); ++index) {
        if (table.row(index).get<uint64_t>(kGridId) == place.block.get<uint64_t>(kBlockGrid)) return table.row(index);
      }
    }
    return {};
  }

  // A kernel's symbol also covers the functions that were compiled into it.
  struct Code {
    ElfFunction innermost;
    ElfFunction kernel;
  };
  Code code_at(uint64_t address, uint32_t device) const {
    Code code;
    for (const ElfSection& cubin : sections_) {
      // Its module table belongs to a context table, which belongs to a device.
      if (cubin.type != kLoadedCubin || parent(parent(cubin)).info != device) continue;
      for (const ElfFunction& function : elf_functions_at(cubin.bytes, address)) {
        if (code.innermost.size == 0 || function.size < code.innermost.size) code.innermost = function;
        if ((function.other & kKernelSymbol) != 0) code.kernel = function;
      }
      if (code.innermost.size != 0) break;
    }
    return code;
  }

 private:
  const ElfSection& parent(const ElfSection& table) const {
    return sections_[table.link < sections_.size() ? table.link : 0];
  }

  FaultLocation first_marked_thread(const ElfSection& threads) const {
    const ElfSection& warps = parent(threads);
    const ElfSection& blocks = parent(warps);
    const ElfSection& sms = parent(blocks);
    if (warps.type != kWarps || blocks.type != kBlocks || sms.type != kSms) return {};
    FaultLocation place{.device = sms.info,
                        .sm = sms.row(blocks.info),
                        .block = blocks.row(warps.info),
                        .warp = warps.row(threads.info)};
    const uint32_t stopped = place.warp.get<uint32_t>(kWarpStopped) != 0 ? place.warp.get<uint32_t>(kWarpActive) : 0;
    for (uint64_t index = 0; index < threads.rows(); ++index) {
      const Row thread = threads.row(index);
      const auto exception = thread.get<uint32_t>(kThreadException);
      if (exception != 0 && place.exception == 0) place.threads = 0;
      const bool trapped =
          place.exception == 0 && ((stopped >> (thread.get<uint32_t>(kThreadLane) % kLanes)) & 1U) != 0;
      if ((exception == 0 && !trapped) || place.threads++ != 0) continue;
      place.exception = exception;
      place.thread = thread;
    }
    return place;
  }

  std::optional<FaultLocation> faulted_sm() const {
    std::optional<FaultLocation> found;
    for (const ElfSection& table : sections_) {
      for (uint64_t index = 0; table.type == kSms && index < table.rows(); ++index) {
        const FaultLocation place{
            .exception = table.row(index).get<uint32_t>(kSmException), .device = table.info, .sm = table.row(index)};
        if (place.exception != 0 && (!found || found->pc() == 0)) found = place;
      }
    }
    return found;
  }

  std::vector<ElfSection> sections_;
};

}  // namespace

CoreFault parse_core_dump(std::string_view bytes) {
  const Dump dump(bytes);
  const FaultLocation place = dump.find_fault();
  const Dump::Code code = dump.code_at(place.pc(), place.device);
  CoreFault fault{.exception = exception_name(place.exception),
                  .kernel = std::string(code.kernel.name),
                  // One compiled into a kernel is called $KERNEL$FUNCTION.
                  .function = std::string(code.innermost.name.substr(code.innermost.name.rfind('$') + 1)),
                  .pc = place.pc(),
                  .pc_offset = code.innermost.size == 0 ? 0 : place.pc() - code.innermost.start};

  // A warp of another kernel may have taken the place of one that faulted and exited: the PC decides.
  const Row grid = dump.grid_of(place);
  const auto entry = grid.get<uint64_t>(kGridEntry);
  if (grid.bytes.empty() || (code.kernel.size != 0 && code.kernel.start != entry)) return fault;
  if (fault.kernel.empty()) fault.kernel = dump.code_at(entry, place.device).kernel.name;
  fault.grid_size = grid.get<Triple>(kGridSize);
  fault.block_size = grid.get<Triple>(kGridBlockSize);
  fault.block = place.block.get<Triple>(kBlockIndex);
  fault.thread = place.thread.get<Triple>(kThreadIndex);
  fault.threads = place.threads;
  return fault;
}

std::optional<CoreFault> read_core_dump(const dossier::Process& process) {
  if (base_name(process.path) != format::kJournalFile) return std::nullopt;
  const std::string path = process.path.substr(0, process.path.rfind('/') + 1) + format::kCoreDumpFile;
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  const File file(path);
  if (!file) throw Unreadable("the core dump cannot be opened");
  if (file.size() > kLargestDump) throw Unreadable("the core dump is larger than 2 GiB");
  return parse_core_dump(file.read());
}

}  // namespace ncclguard::symbols
