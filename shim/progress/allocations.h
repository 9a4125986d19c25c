// The device memory that the job holds, and the record of what it gave up.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::progress {

class Graph;
struct Context;

enum class AllocationKind : uint8_t {
  kPlain,
  kPooled,  // stream-ordered
  kMapped,  // a virtual memory mapping; a buffer may run on into an adjacent one
};

struct Allocation {
  uint64_t base = 0;
  uint64_t bytes = 0;  // as requested
  AllocationKind kind = AllocationKind::kPlain;
  const Context* context = nullptr;  // null for memory that outlives contexts
  format::Site site = 0;
  int device = -1;  // the current one when it was made
  bool for_nccl = false;
  uint64_t serial = 0;                       // tells it from a later one at the same address
  std::optional<CUipcMemHandle> ipc_handle;  // for salvage

  [[nodiscard]] uint64_t end() const { return base + bytes; }
};

void allocated(Allocation& allocation);                                        // gives it its serial
uint64_t allocation_failed(uint64_t bytes, format::Site site, bool for_nccl);  // returns its record's seq
void allocations_destroyed(const Context& context);

std::vector<Allocation> all_allocations();
bool still_allocated(const Allocation& allocation);
void keep_ipc_handle(const Allocation& allocation, const CUipcMemHandle& handle);

std::map<format::Site, format::Holder> held_by_site(int device);

// The allocation that holds `address`. Adjacent mappings are joined up to `wanted_end`.
std::optional<Allocation> find_allocation(uint64_t address, uint64_t wanted_end);

// The allocations that start at or below the address, and above it, each joined with the mappings that adjoin it.
// One that is missing has no bytes. A free that still waits for the GPU has not happened.
std::pair<Allocation, Allocation> allocations_around(uint64_t address);

// The newest of the recent frees and unmaps that reached into these bytes.
std::optional<format::Memory> recent_free(uint64_t address, uint64_t bytes = 1);

// A graph's node was given these words. While memory that one points into is freed, the node is flagged.
void note_graph_use(std::span<const uint64_t> words, const std::shared_ptr<Graph>& graph, uint32_t position);

// While set, this thread's memory events happen on NCCL's behalf.
inline thread_local bool t_in_nccl = false;

// Takes allocations out of the table before the driver frees them, since another thread may be given the same
// addresses at once. Unless `confirm` is called, they are put back.
class Release {
 public:
  // Every allocation that starts within the range.
  Release(uint64_t address, uint64_t bytes);
  Release(const Release&) = delete;
  Release& operator=(const Release&) = delete;
  ~Release();

  [[nodiscard]] format::Site site() const { return record_.site; }

  void confirm(format::MemoryEvent event);
  // For a free that is only being captured: each replay allocates the memory anew.
  void confirm_silently();

 private:
  friend std::pair<Allocation, Allocation> allocations_around(uint64_t address);

  format::Memory record_;
  Release* next_ = nullptr;                 // in the list of those under way
  std::map<uint64_t, Allocation> entries_;  // the table's own nodes, so that a free needs no heap
};

}  // namespace ncclguard::progress
