#include "graph/outline.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "loader/driver.h"
#include "progress/kernels.h"

namespace ncclguard::graph {
namespace {

using format::LaunchKind;
using loader::driver;

constexpr int kConditionalNode = 13;
constexpr uint64_t kManyThreads = 4096;

struct Item {
  CUgraphNode handle = nullptr;
  CUgraphNodeType type{};
  std::vector<uint32_t> needs;  // items of the same graph, in the driver's order
  bool programmatic = false;
  std::vector<Item> children;
  uint32_t step = kNone;
};
using Items = std::vector<Item>;

bool read_needs(Item& item, const std::unordered_map<CUgraphNode, uint32_t>& indices) {
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
  size_t count = 0;
  const auto ask = [&] {
    return (driver().dependencies != nullptr
                ? driver().dependencies(item.handle, nodes.data(), edges.data(), &count)
                : driver().plain_dependencies(item.handle, nodes.data(), &count)) == CUDA_SUCCESS;
  };
  if (!ask()) return false;
  nodes.resize(count);
  edges.resize(count);
  if (count != 0 && !ask()) return false;
  item.programmatic = std::ranges::any_of(edges, [](const CUgraphEdgeData& edge) { return edge.from_port != 0; });
  for (CUgraphNode node : nodes) {
    if (const auto found = indices.find(node); found != indices.end()) item.needs.push_back(found->second);
  }
  return true;
}

// In the order in which they were made.
bool read_items(CUgraph graph, Items& items) {
  size_t count = 0;
  if (driver().cuGraphGetNodes(graph, nullptr, &count) != CUDA_SUCCESS) return false;
  std::vector<CUgraphNode> handles(count);
  if (count != 0 && driver().cuGraphGetNodes(graph, handles.data(), &count) != CUDA_SUCCESS) return false;
  std::unordered_map<CUgraphNode, uint32_t> indices(count);
  items.reserve(count);
  for (CUgraphNode handle : handles) {
    indices[handle] = items.size();
    items.push_back({handle});
  }
  return std::ranges::all_of(items, [&](Item& item) {
    if (driver().cuGraphNodeGetType(item.handle, &item.type) != CUDA_SUCCESS || !read_needs(item, indices))
      return false;
    CUgraph child = nullptr;
    return item.type != CU_GRAPH_NODE_TYPE_GRAPH ||
           (driver().cuGraphChildGraphNodeGetGraph(item.handle, &child) == CUDA_SUCCESS &&
            read_items(child, item.children));
  });
}

// A driver before CUDA 12.4 knows no such nodes.
bool is_device_updatable(CUgraphNode kernel) {
  CUkernelNodeAttrValue value{};
  return driver().parameter_of[0] != nullptr &&
         driver().cuGraphKernelNodeGetAttribute(kernel, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value) ==
             CUDA_SUCCESS &&
         value.deviceUpdatableKernelNode.deviceUpdatable != 0;
}

// All that `starts` need, each after what it needs itself.
std::vector<uint32_t> in_order(const Items& items, const std::vector<uint32_t>& starts) {
  std::vector<uint32_t> order;
  std::vector<bool> seen(items.size());
  std::vector<std::pair<uint32_t, size_t>> path;  // an item, and how many of its needs have been followed
  const auto enter = [&](uint32_t index) {
    if (!seen[index]) path.emplace_back(index, 0);
    seen[index] = true;
  };
  for (const uint32_t start : starts) {
    for (enter(start); !path.empty();) {
      const auto [index, followed] = path.back();
      if (followed < items[index].needs.size()) {
        ++path.back().second;
        enter(items[index].needs[followed]);
      } else {
        order.push_back(index);
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<uint32_t> all_of(const Items& items) {
  std::vector<uint32_t> all(items.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<uint32_t> exits_of(const Items& items) {
  std::vector<uint32_t> exits = all_of(items);
  for (const Item& item : items) {
    for (const uint32_t need : item.needs) exits[need] = kNone;
  }
  std::erase(exits, kNone);
  return exits;
}

// As Links::after.
struct After {
  uint32_t nodes[2]{};

  void add(const After& other) {
    for (const uint32_t node : other.nodes) {
      if (node > nodes[0]) nodes[1] = std::exchange(nodes[0], node);
      if (node < nodes[0]) nodes[1] = std::max(nodes[1], node);
    }
  }
  [[nodiscard]] uint32_t only() const { return nodes[0] != 0 && nodes[1] == 0 ? nodes[0] - 1 : kNone; }
};

class Reader {
 public:
  explicit Reader(progress::GraphSource& source) : source_(source) {}

  std::optional<Outline> read(CUgraph graph) {
    Items items;
    if (!read_items(graph, items) || !number(items, kNone)) return std::nullopt;
    record(items, {}, 0);
    if (outline_.context == nullptr) outline_.context = &source_.context();
    outline_.spans_contexts |= source_.spans_contexts();
    return refused_ ? std::nullopt : std::optional(std::move(outline_));
  }

 private:
  // The driver pairs two graphs by their exits, and from there by the order of each node's dependencies. A graph with a
  // cycle may have nodes that lead to no exit.
  bool number(Items& items, uint32_t parent) {
    const std::vector<uint32_t> order = in_order(items, exits_of(items));
    return order.size() == items.size() && std::ranges::all_of(order, [&](uint32_t index) {
             Item& item = items[index];
             item.step = outline_.steps.size();
             outline_.steps.push_back({item.handle, parent});
             return number(item.children, item.step);
           });
  }

  // Returns what a node after all of these would follow. The nodes of a child graph take the site at which it was
  // added.
  After record(const Items& items, const After& before, format::Site site) {
    std::vector<After> ends(items.size());
    for (const uint32_t index : in_order(items, all_of(items))) {
      After after = items[index].needs.empty() ? before : After{};
      for (const uint32_t need : items[index].needs) after.add(ends[need]);
      progress::NodeOrigin origin = source_.origin_of(items[index].handle);
      if (origin.site == 0) origin.site = site;
      ends[index] = record(items[index], after, origin);
    }
    After last = items.empty() ? before : After{};
    for (const uint32_t index : exits_of(items)) last.add(ends[index]);
    return last;
  }

  After record(const Item& item, const After& after, const progress::NodeOrigin& origin) {
    if (item.type == CU_GRAPH_NODE_TYPE_KERNEL) return record_kernel(item, after, origin);
    if (item.type == CU_GRAPH_NODE_TYPE_GRAPH) return record_child(item, after, origin);
    outline_.has_memory_nodes |= item.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || item.type == CU_GRAPH_NODE_TYPE_MEM_FREE;
    const bool conditional = static_cast<int>(item.type) == kConditionalNode;
    outline_.clonable &= !conditional;
    const bool copies = item.type == CU_GRAPH_NODE_TYPE_MEMCPY;
    const bool writes =
        item.type == CU_GRAPH_NODE_TYPE_MEMSET || (item.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP && origin.call != 0);
    if (!conditional && !copies && !writes) return after;
    const LaunchKind kind = conditional ? LaunchKind::kGraph : copies ? LaunchKind::kCopy : LaunchKind::kMemset;
    const After self = add(
        item, {{.name = origin.call, .kind = kind}, {origin.addresses.begin(), origin.addresses.end()}}, after, origin);
    if (conditional) end_at(item, self.only());
    return self;
  }

  After record_child(const Item& item, const After& after, const progress::NodeOrigin& origin) {
    const size_t first = outline_.nodes.size();
    const After last = record(item.children, after, origin.site);
    if (last.only() != kNone && last.only() >= first) end_at(item, last.only());
    return last;
  }

  After record_kernel(const Item& item, const After& after, const progress::NodeOrigin& origin) {
    CUDA_KERNEL_NODE_PARAMS launch{};
    CUkernelNodeAttrValue value{};
    refused_ |=
        driver().kernel_node(item.handle, &launch) != CUDA_SUCCESS ||
        driver().cuGraphKernelNodeGetAttribute(item.handle, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value) != CUDA_SUCCESS;
    outline_.clonable &= !is_device_updatable(item.handle);
    outline_.steps[item.step].is_kernel = true;
    outline_.steps[item.step].priority = value.priority;
    progress::Context* context = progress::known_context(launch.ctx);
    outline_.spans_contexts |= launch.ctx != nullptr && context == nullptr;
    if (context == nullptr) context = &source_.context();
    if (outline_.context == nullptr) outline_.context = context;
    outline_.spans_contexts |= context != outline_.context;

    progress::GraphNode node =
        origin.is_guard ? progress::GraphNode{{.kind = LaunchKind::kCollectiveEnd}} : describe_kernel(launch, *context);
    After self = after;
    if (!joins_collective(node, after.only(), origin)) {
      self = add(item, std::move(node), after, origin);
      if (outline_.steps[item.step].parent == kNone) outline_.links.back().first = item.step;
    }
    end_at(item, self.only());
    return self;
  }

  // A collective and its guard kernels are one node, so that a fault in either is the collective's.
  bool joins_collective(progress::GraphNode& node, uint32_t previous, const progress::NodeOrigin& origin) {
    if (previous == kNone || collectives_[previous] != origin.collective) return false;
    progress::GraphNode& joined = outline_.nodes[previous];
    const bool guards_only = joined.record.kind == LaunchKind::kCollectiveEnd;
    if (origin.is_guard) return guards_only || (joined.record.flags & format::kNcclKernel) != 0;
    if (!guards_only || (node.record.flags & format::kNcclKernel) == 0) return false;
    joined.record.kind = node.record.kind;
    joined.record.name = node.record.name;
    joined.record.flags |= node.record.flags;
    joined.pointers = std::move(node.pointers);
    return true;
  }

  After add(const Item& item, progress::GraphNode node, const After& after, const progress::NodeOrigin& origin) {
    const auto position = static_cast<uint32_t>(outline_.nodes.size());
    node.record.position = position;
    node.record.site = origin.site;
    node.record.lane = format::kUnmarkedLane;
    if (item.programmatic) node.record.flags |= format::kProgrammatic;
    for (const size_t index : {0, 1}) node.record.after[index] = distance_back(position, after.nodes[index] - 1);
    outline_.steps[item.step].position = position;
    outline_.nodes.push_back(std::move(node));
    outline_.links.push_back({.after = {after.nodes[0], after.nodes[1]}});
    collectives_.push_back(origin.collective);
    return {{position + 1, 0}};
  }

  void end_at(const Item& item, uint32_t position) {
    Step& step = outline_.steps[item.step];
    step.position = position;
    if (step.parent == kNone) outline_.links[position].last = item.step;
  }

  progress::GraphSource& source_;
  Outline outline_;
  std::vector<uint32_t> collectives_;  // NodeOrigin::collective, by position
  bool refused_ = false;
};

}  // namespace

std::optional<Outline> read_outline(CUgraph graph, progress::GraphSource& source) { return Reader(source).read(graph); }

progress::GraphNode describe_kernel(const CUDA_KERNEL_NODE_PARAMS& launch, progress::Context& context) {
  void* handle = launch.func != nullptr ? static_cast<void*>(launch.func) : launch.kern;
  if (handle == nullptr) return {};
  const progress::Kernel kernel = progress::kernel_of(handle, context, launch.kernelParams);
  const uint64_t threads = uint64_t{launch.gridDimX} * launch.gridDimY * launch.gridDimZ * launch.blockDimX *
                           launch.blockDimY * launch.blockDimZ;
  const uint16_t flags = (kernel.nccl ? format::kNcclKernel : 0) | (threads >= kManyThreads ? format::kManyThreads : 0);
  return {{.name = kernel.name, .kind = LaunchKind::kKernel, .flags = flags},
          progress::pointers_among(handle, launch.kernelParams, launch.extra)};
}

}  // namespace ncclguard::graph
