// One id for a communicator on all its ranks. Each rank derives it from what all were given, so none has to ask.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <span>

namespace ncclguard::comm {

// The unique id holds an address and a secret, so only its hash is kept.
uint64_t hash_of(const ncclUniqueId& unique);

// Each call counts as a new communicator: under NCCL_COMM_ID every unique id is the same. A subgroup made under such an
// id gets 0, since its ranks have not all made the same calls before.
uint64_t id_from_unique(const ncclUniqueId& unique, int rank, int size);

// For ncclCommInitAll, whose ranks are all in this process.
uint64_t id_for_local_ranks();

// `split` counts the parent's splits, in which all of its ranks take part.
uint64_t id_from_split(uint64_t parent, uint64_t split, int color);

// Excluded ranks make no call, so this counts only the shrinks with the same list.
uint64_t id_from_shrink(uint64_t parent, std::span<const int> excluded, int rank);

uint64_t id_from_grow(uint64_t parent, int size, int rank);

}  // namespace ncclguard::comm
