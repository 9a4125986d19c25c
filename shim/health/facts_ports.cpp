#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "health/facts_files.h"
#include "health/facts_host.h"
#include "ncclguard/format/facts.h"

namespace ncclguard::health {
namespace {

namespace fact = format::fact;

constexpr std::string_view kDevices = "/sys/class/infiniband";
constexpr size_t kMostPorts = 32;
constexpr std::string_view kActive = "ACTIVE";

// These rise only when the link itself fails.
constexpr std::string_view kLinkCounters[] = {"counters/link_downed", "counters/link_error_recovery"};
// These also rise through congestion, or because the other end has gone.
constexpr std::string_view kErrorCounters[] = {"counters/symbol_error",
                                               "counters/port_rcv_errors",
                                               "counters/port_xmit_discards",
                                               "counters/local_link_integrity_errors",
                                               "hw_counters/local_ack_timeout_err",
                                               "hw_counters/packet_seq_err"};

// The file reads "4: ACTIVE". It is gone once the adapter has been removed.
std::string port_state(const std::string& folder) {
  const std::string text = read_start(folder + "/state");
  const size_t space = text.find(' ');
  return space == std::string::npos ? "GONE" : text.substr(space + 1, text.find('\n') - space - 1);
}

// The class folder holds links. Each poll then spares the kernel the walk through them.
std::string resolved(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

}  // namespace

PortWatch::Port PortWatch::find_port(const std::string& device, const std::string& number) {
  Port port{.name = device + ":" + number, .folder = resolved(fmt::format("{}/{}/ports/{}", kDevices, device, number))};
  port.watched = port_state(port.folder) == kActive;
  if (!port.watched) return port;
  const auto find = [&](std::string_view file, std::vector<Counter>& counters) {
    const std::string path = fmt::format("{}/{}", port.folder, file);
    if (const auto first = first_number(read_start(path))) {
      counters.push_back({std::string(file.substr(file.find('/') + 1)), path, *first});
    }
  };
  for (const std::string_view file : kLinkCounters) find(file, port.link_counters);
  for (const std::string_view file : kErrorCounters) find(file, port.error_counters);
  port.link = fmt::format("state={}", kActive);
  return port;
}

// A counter that someone has reset shows no rise.
void PortWatch::add_rises(std::string& list, const std::vector<Counter>& counters, uint64_t highest) {
  for (const Counter& counter : counters) {
    const uint64_t now = first_number(read_start(counter.path)).value_or(0);
    if (now > counter.first) add_word(list, fmt::format("{}={}", counter.name, std::min(now - counter.first, highest)));
  }
}

std::string PortWatch::link_now(const Port& port, uint64_t highest) {
  std::string list = "state=" + port_state(port.folder);
  add_rises(list, port.link_counters, highest);
  return list;
}

void PortWatch::find_ports() {
  std::string states;
  for (const std::string& device : folder_names(std::string(kDevices))) {
    for (const std::string& number : folder_names(fmt::format("{}/{}/ports", kDevices, device))) {
      if (ports_.size() == kMostPorts) {
        add_word(states, fact::kMore);
        break;
      }
      const Port& port = ports_.emplace_back(find_port(device, number));
      add_word(states, fmt::format("{}={}", port.name, port_state(port.folder)));
    }
  }
  facts_.set(fact::kPorts, states.empty() ? fact::kNoPorts : states);
}

void PortWatch::record_flaps() {
  for (Port& port : ports_) {
    if (!port.watched) continue;
    std::string link = link_now(port, UINT64_MAX);
    if (link == port.link) continue;
    port.link = std::move(link);
    facts_.stamp(fmt::format("{}{}", fact::kPortFlap, port.name), link_now(port, kHighestCount));
  }
}

void PortWatch::record_errors() {
  for (const Port& port : ports_) {
    std::string list;
    add_rises(list, port.error_counters, UINT64_MAX);
    facts_.set(fmt::format("{}{}", fact::kPortErrors, port.name), list);
  }
}

}  // namespace ncclguard::health
