// Which nodes of live graphs point into which allocation. A node points into freed memory for as long as any address
// from its pointer to the end of that allocation is unmapped, however the rest has been mapped again since.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::progress {

class Graph;

// The caller keeps other threads out.
class GraphUses {
 public:
  using Range = std::pair<uint64_t, uint64_t>;  // its start and its end

  void add(const Range& allocation, uint64_t pointer, const std::shared_ptr<Graph>& graph, uint32_t position);

  // Follows a change to the addresses in `changed`: `freed` is the free, or null for new memory. `hole_end(range)`
  // gives the end of the last unmapped stretch within a range, or 0.
  template <class HoleEnd>
  void update(const Range& changed, const format::Memory* freed, HoleEnd hole_end) {
    auto place = by_allocation_.lower_bound({changed.first - std::min(changed.first, longest_), 0});
    for (; place != by_allocation_.end() && place->first.first < changed.second; ++place) {
      if (place->first.second > changed.first) flag_nodes(place->second, hole_end(place->first), freed);
    }
  }

 private:
  struct Node {
    uint64_t pointer;
    uint32_t position;
    uint64_t freed_by = 0;  // Memory::seq
  };
  struct Use {
    std::weak_ptr<Graph> graph;
    uint32_t graph_id;
    std::vector<Node> nodes;
  };

  static void flag_nodes(std::vector<Use>& uses, uint64_t hole_end, const format::Memory* freed);
  void drop_destroyed_graphs();

  std::map<Range, std::vector<Use>> by_allocation_;
  uint64_t longest_ = 0;
  size_t next_sweep_ = 0;  // by the number of allocations
};

}  // namespace ncclguard::progress
