// The checklist's interfaces, RDMA ports and locked memory.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/health/checklist.h"
#include "diagnosis/health/facts.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// NCCL's lists of names: prefixes, each with an optional :PORT; a leading ^ excludes, and then = asks for whole names.
bool selects(std::string_view list, std::string_view name, std::string_view port = {}) {
  const bool exclude = list.starts_with('^');
  if (exclude) list.remove_prefix(1);
  const bool whole = list.starts_with('=');
  if (whole) list.remove_prefix(1);
  const auto matches = [&](std::string_view entry) {
    const std::vector<std::string_view> parts = split(entry, ':');
    if (parts.empty() || (parts.size() > 1 && !port.empty() && parts[1] != port)) return false;
    return whole ? name == parts[0] : name.starts_with(parts[0]);
  };
  const std::vector<std::string_view> entries = split(list, ',');
  return (entries.empty() || std::any_of(entries.begin(), entries.end(), matches)) != exclude;
}

std::string some_of(std::vector<std::string_view> names) {
  constexpr size_t kShown = 12;
  if (names.size() > kShown) {
    names.resize(kShown);
    names.push_back(fact::kMore);
  }
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

std::vector<std::string_view> active_ports(const Process& process) {
  std::vector<std::string_view> names;
  for (const Pair& port : pairs(fact_text(process, fact::kPorts))) {
    if (port.value == "ACTIVE") names.push_back(port.name);
  }
  return names;
}

bool rdma_is_off(const Process& process) {
  return setting(process, "NCCL_IB_DISABLE") == "1" || setting(process, "NCCL_NET") == "Socket";
}

}  // namespace

Item check_interfaces(const Process& process) {
  const dossier::Fact* interfaces = process.fact(fact::kInterfaces);
  if (interfaces == nullptr) return {};
  std::vector<std::string_view> names;
  for (const Pair& each : pairs(interfaces->value)) {
    if (std::find(names.begin(), names.end(), each.name) == names.end()) names.push_back(each.name);
  }
  const std::string host = "the host has " + some_of(names);
  const std::string_view wanted = setting(process, "NCCL_SOCKET_IFNAME");
  if (wanted.size() <= 1) {  // NCCL ignores a value of one character
    if (names.empty()) return {Rating::kSuspect, "no interface is up", "bring up a network interface"};
    return {Rating::kOk, host};
  }
  if (std::any_of(names.begin(), names.end(), [wanted](std::string_view each) { return selects(wanted, each); })) {
    return {Rating::kOk, fmt::format("NCCL_SOCKET_IFNAME={}; {}", wanted, host)};
  }
  if (interfaces->value.ends_with(fact::kMore))
    return {Rating::kNotObserved, "the host has too many interfaces to list"};
  return {Rating::kSuspect, fmt::format("NCCL_SOCKET_IFNAME={} matches no interface; {}", wanted, host),
          fmt::format("set NCCL_SOCKET_IFNAME to one of the host's interfaces ({}), or unset it", some_of(names))};
}

Item check_rdma(const Process& process) {
  std::vector<std::string> trouble;
  for (const NamedFact& flap : facts_under(process, fact::kPortFlap)) {
    trouble.push_back(fmt::format("the link of {} failed ({})", flap.name, flap.value));
  }
  if (!trouble.empty()) return {Rating::kSuspect, fmt::to_string(fmt::join(trouble, "; "))};

  const std::string_view ports = fact_text(process, fact::kPorts);
  if (ports.empty()) return {};
  if (rdma_is_off(process)) return {Rating::kOk, "turned off by a setting"};
  const std::vector<std::string_view> active = active_ports(process);
  const std::string_view wanted = setting(process, "NCCL_IB_HCA");
  const bool usable = std::any_of(active.begin(), active.end(), [wanted](std::string_view port) {
    const size_t colon = port.rfind(':');
    return selects(wanted, port.substr(0, colon), port.substr(colon + 1));
  });
  if (!usable && !wanted.empty() && !ports.ends_with(fact::kMore)) {
    return {Rating::kSuspect, fmt::format("NCCL_IB_HCA={} matches no active port; active: {}", wanted, some_of(active)),
            "set NCCL_IB_HCA to active ports, or unset it"};
  }
  if (ports == fact::kNoPorts) return {Rating::kOk, "the host has no RDMA device"};
  if (active.empty()) return {Rating::kSuspect, fmt::format("no port is active: {}", ports)};
  Item item{Rating::kOk, "active: " + some_of(active)};
  for (const NamedFact& errors : facts_under(process, fact::kPortErrors)) {
    item.text += fmt::format("; {} counted {}", errors.name, errors.value);
  }
  return item;
}

// Only RDMA locks memory against this limit.
Item check_memlock(const Process& process) {
  const std::string_view limit = fact_text(process, fact::kLockLimit);
  if (limit == fact::kUnlimited) return {Rating::kOk, std::string(limit)};
  const std::optional<uint64_t> bytes = leading_number(limit);
  if (!bytes) return {};
  constexpr uint64_t kAmple = uint64_t{1} << 32;
  if (*bytes >= kAmple) return {Rating::kOk, size_phrase(*bytes)};
  if (rdma_is_off(process) || active_ports(process).empty())
    return {Rating::kOk, size_phrase(*bytes) + ", with no RDMA"};
  return {Rating::kSuspect, size_phrase(*bytes) + ", which may be too little for RDMA",
          "lift the limit on locked memory: `ulimit -l unlimited`, or --ulimit memlock=-1 for Docker"};
}

}  // namespace ncclguard::diagnosis
