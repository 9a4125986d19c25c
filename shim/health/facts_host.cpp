#include "health/facts_host.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <bit>

#include "health/facts_files.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

namespace fact = format::fact;

// Reading a port's counter asks the adapter's firmware, and every process on the node does it.
constexpr uint64_t kPortInterval = 10 * safe::kSecond;

// Nothing for an address that NCCL would not use; empty for a link-local one, which names no host.
std::optional<std::string> address_text(const sockaddr* address) {
  char text[INET6_ADDRSTRLEN] = "";
  if (address != nullptr && address->sa_family == AF_INET) {
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text, sizeof(text));
    return text;
  }
  if (address == nullptr || address->sa_family != AF_INET6) return std::nullopt;
  const in6_addr* bytes = &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  if (IN6_IS_ADDR_LOOPBACK(bytes)) return std::nullopt;
  if (!IN6_IS_ADDR_LINKLOCAL(bytes)) inet_ntop(AF_INET6, bytes, text, sizeof(text));
  return text;
}

void record_interfaces(FactWriter& facts) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::string list;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const std::optional<std::string> address = address_text(each->ifa_addr);
    if (address && (each->ifa_flags & IFF_RUNNING) != 0) add_word(list, fmt::format("{}={}", each->ifa_name, *address));
  }
  facts.stamp(fact::kInterfaces, list);
}

void record_memory(FactWriter& facts) {
  constexpr uint64_t kKibibyte = 1024;
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) == 0 && shm.f_blocks != 0) {
    facts.set(fact::kShmSize, uint64_t{shm.f_blocks} * shm.f_frsize);
    facts.set(fact::kShmFree, uint64_t{shm.f_bavail} * shm.f_frsize);
  }
  if (const auto available = first_number(line_after(read_start("/proc/meminfo"), "MemAvailable:"))) {
    facts.set(fact::kMemoryFree, *available * kKibibyte);
  }
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    facts.set(fact::kLockLimit,
              limit.rlim_cur == RLIM_INFINITY ? std::string(fact::kUnlimited) : std::to_string(limit.rlim_cur));
  }
}

class HostFacts : public FactSource {
 public:
  HostFacts() {
    record_host();
    ports_.find_ports();
  }

  void poll() override {
    // Libraries and settings change around the making of communicators. A job may make thousands, so look again only
    // when their number has doubled.
    const uint64_t doublings = std::bit_width(safe::load(journal::section<format::Communicator>().claimed));
    if (doublings != doublings_) {
      doublings_ = doublings;
      record_settings(facts_);
      record_libraries(facts_);
    }
    if (safe::now() >= next_port_check_) {
      next_port_check_ = safe::now() + kPortInterval;
      ports_.record_flaps();
    }
  }

  void refresh() override {
    record_host();
    ports_.record_flaps();
    ports_.record_errors();
  }

 private:
  // What is likeliest to hang comes last.
  void record_host() {
    record_memory(facts_);
    record_settings(facts_);
    record_interfaces(facts_);
    record_libraries(facts_);
  }

  FactWriter facts_;
  PortWatch ports_{facts_};
  uint64_t doublings_ = 0;
  uint64_t next_port_check_ = 0;
};

}  // namespace

std::unique_ptr<FactSource> host_facts() { return std::make_unique<HostFacts>(); }

}  // namespace ncclguard::health
