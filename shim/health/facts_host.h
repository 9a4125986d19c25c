// The parts of host_facts().
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "health/facts_source.h"

namespace ncclguard::health {

// The allow-listed variables as they stand now: programs often set them after their first use of CUDA.
void record_settings(FactWriter& facts);

// The files of NCCL and CUDA that are mapped, and what PyTorch's own files say of its versions.
void record_libraries(FactWriter& facts);

// The RDMA ports under /sys/class/infiniband.
class PortWatch {
 public:
  explicit PortWatch(FactWriter& facts) : facts_(facts) {}
  void find_ports();
  void record_flaps();
  void record_errors();

 private:
  struct Counter {
    std::string name;
    std::string path;
    uint64_t first = 0;
  };
  struct Port {
    std::string name;
    std::string folder;
    bool watched = false;  // it was active at the start
    std::vector<Counter> link_counters;
    std::vector<Counter> error_counters;
    std::string link;  // its state and the rises of its link counters, as last seen
  };
  static Port find_port(const std::string& device, const std::string& number);
  static std::string link_now(const Port& port, uint64_t highest);
  static void add_rises(std::string& list, const std::vector<Counter>& counters, uint64_t highest);

  FactWriter& facts_;
  std::vector<Port> ports_;
};

}  // namespace ncclguard::health
