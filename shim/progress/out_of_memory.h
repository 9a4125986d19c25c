// The record of an allocation for which the GPU had no memory, and of what held that memory.
#pragma once

#include <cstdint>

namespace ncclguard::progress {

// Call it once, after arming.
void watch_memory();

// An allocator that grows a range asks for piece after piece, and maps them once it has them all.
void memory_granted(uint64_t bytes, bool is_piece);
void memory_refused(uint64_t bytes, bool is_piece, bool for_nccl);
void pieces_mapped();

// Whether this thread has been refused memory, and has not been granted as much since.
bool is_retrying();

}  // namespace ncclguard::progress
