// One call of a collective, a send or a receive, and which bytes it touches.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ncclguard/format.h"

namespace ncclguard::comm {

// The start of NCCL 2.31's ncclCollConfig_t, which only ever grows at its end.
struct CollectiveConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  void* extensions;
  int cta_limits[4];
  const char* algorithms;
  int forces_algorithms;
  int cta_policy;
};

struct Request {
  format::Operation operation;
  const void* input = nullptr;
  const void* output = nullptr;
  uint64_t count = 0;
  int datatype = -1;
  int reduction = format::kNoReduction;
  int peer = -1;  // or root
  void* communicator = nullptr;
  CUstream stream = nullptr;
  const CollectiveConfig* config = nullptr;
};

struct Range {
  uint64_t address = 0;
  uint64_t bytes = 0;

  [[nodiscard]] uint64_t end() const { return address + bytes; }
  [[nodiscard]] bool overlaps(const Range& other) const {
    return bytes != 0 && other.bytes != 0 && address < other.end() && other.address < end();
  }
};

// A buffer that this rank does not use is empty, whatever pointer was passed for it.
struct Buffers {
  Range input;
  Range output;
  bool in_place = false;
  bool known = false;  // false for a type or a communicator size that the shim does not know
};

uint8_t element_bytes(int datatype);  // 0 for an unknown type
Buffers buffers_of(const Request& request, int rank, int size);

// Every rank of the communicator calls it, in the same order.
bool involves_all_ranks(format::Operation operation);
// Every rank ends with the same output.
bool shares_output(format::Operation operation);

}  // namespace ncclguard::comm
