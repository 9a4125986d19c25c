#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "health/facts_files.h"
#include "health/facts_nvml.h"
#include "health/facts_source.h"
#include "health/gpu_uuid.h"
#include "incident/incident.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

namespace fact = format::fact;

class Gpu {
 public:
  Gpu(const nvml::Api& api, FactWriter& facts, std::string uuid, nvml::Device device)
      : api_(api), facts_(facts), uuid_(std::move(uuid)), device_(device) {}

  nvml::Device device() const { return device_; }

  void watch_xids(nvml::EventSet events) {
    if (answered(api_.nvmlDeviceRegisterEvents(device_, nvml::kXidEvents, events))) set(fact::kXidsWatched, 1);
  }
  void end_watch() { set(fact::kXidsWatched, ""); }

  void record_xid(uint64_t xid) {
    const uint64_t count = std::min(++xids_[xid], kHighestCount);
    facts_.stamp(fmt::format("{}{}.{}", fact::kXid, uuid_, xid), std::to_string(count));
  }

  // What tells whether an Xid left harm behind.
  void record_damage() {
    uint64_t errors = 0;
    if (answered(api_.nvmlDeviceGetTotalEccErrors(device_, nvml::kUncorrected, nvml::kSinceDriverLoad, &errors))) {
      record_rise(fact::kEccUncorrected, errors);
      set(fact::kEccBefore, first_counts_[fact::kEccUncorrected]);
    }
    uint32_t corrected = 0;
    uint32_t uncorrected = 0;
    uint32_t pending = 0;
    uint32_t failed = 0;
    if (answered(api_.nvmlDeviceGetRemappedRows(device_, &corrected, &uncorrected, &pending, &failed))) {
      set(fact::kRemapFailed, failed != 0 ? 1 : 0);
    }
  }

  // These change all the time, and a fact's text is never freed.
  void record_clocks() {
    uint32_t now = 0;
    uint32_t most = 0;
    uint32_t degrees = 0;
    uint64_t reasons = 0;
    if (api_.nvmlDeviceGetClockInfo(device_, nvml::kSmClock, &now) != nvml::kSuccess) return;
    api_.nvmlDeviceGetMaxClockInfo(device_, nvml::kSmClock, &most);
    api_.nvmlDeviceGetCurrentClocksThrottleReasons(device_, &reasons);
    api_.nvmlDeviceGetTemperature(device_, nvml::kGpuSensor, &degrees);
    for (format::Context& context : journal::used_slots<format::Context>()) {
      if (safe::load(context.id) == 0 || uuid_text(context.uuid) != uuid_) continue;
      safe::store(context.clock_mhz, static_cast<uint16_t>(now));
      safe::store(context.max_clock_mhz, static_cast<uint16_t>(most));
      safe::store(context.throttling, static_cast<uint16_t>(reasons));
      safe::store(context.temperature, static_cast<uint16_t>(degrees));
    }
  }

  void record_all() {
    record_memory();
    record_damage();
    record_processes();
    record_condition();
    record_links();
  }

 private:
  template <class Value>
  void set(std::string_view ending, const Value& value) {
    facts_.set(fmt::format("{}{}{}", fact::kGpu, uuid_, ending), value);
  }

  bool answered(nvml::Result result) {
    if (result == nvml::kGpuIsLost) set(fact::kLost, 1);
    return result == nvml::kSuccess;
  }

  void record_rise(std::string_view ending, uint64_t count) {
    const uint64_t first = first_counts_.emplace(ending, count).first->second;
    set(ending, count - std::min(first, count));
  }

  void record_memory() {
    nvml::Memory memory{};
    if (!answered(api_.nvmlDeviceGetMemoryInfo(device_, &memory))) return;
    set(fact::kGpuMemorySize, memory.total);
    set(fact::kGpuMemoryFree, memory.free);
  }

  void record_processes() {
    constexpr uint32_t kRoom = 256;
    constexpr uint32_t kListed = 8;
    std::vector<nvml::ProcessInfo> processes(kRoom);
    uint32_t count = kRoom;
    if (!answered(api_.nvmlDeviceGetComputeRunningProcesses_v3(device_, &count, processes.data()))) return;
    processes.resize(std::min(count, kRoom));
    std::erase_if(processes, [](const nvml::ProcessInfo& each) { return each.used_bytes == UINT64_MAX; });
    std::sort(processes.begin(), processes.end(), [](auto& a, auto& b) { return a.used_bytes > b.used_bytes; });
    std::string list;
    for (size_t index = 0; index < processes.size(); ++index) {
      const nvml::ProcessInfo& process = processes[index];
      add_word(list,
               index < kListed ? fmt::format("{}={}", process.pid, process.used_bytes) : std::string(fact::kMore));
    }
    set(fact::kProcessCount, count);
    set(fact::kProcesses, list);
  }

  void record_condition() {
    if (uint32_t degrees = 0; answered(api_.nvmlDeviceGetTemperature(device_, nvml::kGpuSensor, &degrees))) {
      set(fact::kTemperature, degrees);
    }
    if (uint64_t reasons = 0; answered(api_.nvmlDeviceGetCurrentClocksThrottleReasons(device_, &reasons))) {
      set(fact::kThrottling, reasons);
    }
    uint64_t errors = 0;
    if (answered(api_.nvmlDeviceGetTotalEccErrors(device_, nvml::kCorrected, nvml::kSinceDriverLoad, &errors))) {
      record_rise(fact::kEccCorrected, errors);
    }
  }

  void record_links() {
    uint32_t width = 0;
    uint32_t widest = 0;
    if (answered(api_.nvmlDeviceGetCurrPcieLinkWidth(device_, &width)) &&
        answered(api_.nvmlDeviceGetMaxPcieLinkWidth(device_, &widest))) {
      set(fact::kPcieWidth, fmt::format("{}/{}", width, widest));
    }
    if (uint32_t replays = 0; answered(api_.nvmlDeviceGetPcieReplayCounter(device_, &replays))) {
      record_rise(fact::kPcieReplays, replays);
    }
    std::optional<uint64_t> total;
    for (uint32_t link = 0; link < nvml::kLinks; ++link) {
      for (int counter = 0; counter < nvml::kLinkCounters; ++counter) {
        uint64_t errors = 0;
        if (!answered(api_.nvmlDeviceGetNvLinkErrorCounter(device_, link, counter, &errors))) break;
        total = total.value_or(0) + errors;
      }
    }
    if (total) record_rise(fact::kNvlinkErrors, *total);
  }

  const nvml::Api& api_;
  FactWriter& facts_;
  std::string uuid_;
  nvml::Device device_;
  std::map<std::string_view, uint64_t> first_counts_;
  std::map<uint64_t, uint64_t> xids_;
};

class GpuFacts : public FactSource {
 public:
  void poll() override {
    find_gpus();
    take_xids(0);
    sample_clocks();
  }

  void refresh() override {
    // A fault's Xid and its error reach the process by different ways, and either may come first.
    constexpr uint32_t kXidDelayMilliseconds = 250;
    constexpr uint64_t kRecent = 5 * safe::kSecond;
    const bool xid_is_due = incident::sticky_error_seen() && (last_xid_ == 0 || safe::now() - last_xid_ > kRecent);
    for (Gpu& gpu : gpus_) gpu.record_all();
    take_xids(xid_is_due ? kXidDelayMilliseconds : 0);
  }

 private:
  // An idle GPU's clocks say nothing about the job's steps.
  void sample_clocks() {
    constexpr uint64_t kPeriod = 10 * safe::kSecond;
    const uint64_t steps = safe::load(journal::slots<format::Pace>()[0].steps);
    if (std::exchange(steps_, steps) == steps || safe::time_until(next_sample_) != 0) return;
    next_sample_ = safe::deadline_in(kPeriod);
    for (Gpu& gpu : gpus_) gpu.record_clocks();
  }

  // NVML is slow to start, so a process that never makes a context does without it.
  void start_nvml() {
    api_ = nvml::load();
    constexpr uint32_t kVersionRoom = 80;
    char release[kVersionRoom + 1] = "";
    if (api_.nvmlSystemGetDriverVersion(release, kVersionRoom) == nvml::kSuccess) {
      facts_.set(fact::kDriverRelease, release);
    }
    if (api_.nvmlEventSetCreate(&events_) != nvml::kSuccess) events_ = nullptr;
  }

  void find_gpus() {
    for (const format::Context& context : journal::used_slots<format::Context>()) {
      const uint32_t id = safe::load(context.id);
      if (id == 0 || !contexts_.insert(id).second) continue;
      const std::string uuid = uuid_text(context.uuid);
      if (uuids_.empty()) start_nvml();
      if (uuids_.insert(uuid).second) add_gpu(uuid);
    }
  }

  void add_gpu(const std::string& uuid) {
    nvml::Device device = nullptr;
    const nvml::Result result = api_.nvmlDeviceGetHandleByUUID(uuid.c_str(), &device);
    // "Lost" here may be about any GPU that NVML tried on the way, so it is not held against this one.
    if (result != nvml::kSuccess) return;
    Gpu& gpu = gpus_.emplace_back(api_, facts_, uuid, device);
    if (events_ != nullptr) gpu.watch_xids(events_);
    gpu.record_all();
  }

  // The driver queues events. Not waiting for one keeps this thread out of NVML when the process forks or exits.
  void take_xids(uint32_t milliseconds) {
    constexpr int kMostAtOnce = 256;
    nvml::Result result = nvml::kTimeout;
    bool any = false;
    for (int taken = 0; events_ != nullptr && !gpus_.empty() && taken < kMostAtOnce; ++taken) {
      nvml::Event event{};
      result = api_.nvmlEventSetWait_v2(events_, &event, any ? 0 : milliseconds);
      if (result != nvml::kSuccess) break;
      any = true;
      last_xid_ = safe::now();
      for (Gpu& gpu : gpus_) {
        if (gpu.device() == event.device && event.type == nvml::kXidEvents) gpu.record_xid(event.xid);
      }
    }
    const bool failed = result != nvml::kSuccess && result != nvml::kTimeout;
    for (Gpu& gpu : gpus_) {
      if (any || failed) gpu.record_damage();
      if (failed) gpu.end_watch();
    }
    if (failed) events_ = nullptr;
  }

  FactWriter facts_;
  nvml::Api api_;
  nvml::EventSet events_ = nullptr;
  uint64_t last_xid_ = 0;
  uint64_t steps_ = 0;
  uint64_t next_sample_ = 0;
  std::set<uint32_t> contexts_;
  std::set<std::string> uuids_;
  std::vector<Gpu> gpus_;
};

}  // namespace

std::unique_ptr<FactSource> gpu_facts() { return std::make_unique<GpuFacts>(); }

}  // namespace ncclguard::health
