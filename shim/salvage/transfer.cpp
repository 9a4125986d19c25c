#include "salvage/transfer.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>

#include "crash/grace.h"
#include "progress/lifetime.h"
#include "salvage/export_queue.h"
#include "salvage/failure.h"
#include "salvage/helper.h"
#include "salvage/sharing.h"
#include "salvage/threads.h"

namespace ncclguard::salvage {
namespace {

using progress::Allocation;

struct Helpers {
  std::mutex mutex;
  std::map<int, Helper> by_device;
};

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kSlots;
}

// All of it is about to be written, so huge pages waste nothing, and they are much quicker to fill.
void prefer_huge_pages(char* host, uint64_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(host) % getpagesize();
  if (bytes >= kSlotBytes) madvise(host - into_page, into_page + bytes, MADV_HUGEPAGE);
}

// The GPU fills a slot much faster than one thread can fill fresh pages from it. So each slot has a thread, and the
// threads take turns with the helper.
class Transfer {
 public:
  Transfer(Helpers& helpers, char* host, uint64_t address, uint64_t bytes)
      : helpers_(helpers),
        parts_(allocations_holding(address, bytes)),
        exports_(parts_),
        part_(parts_.begin()),
        host_(host),
        address_(address),
        bytes_(bytes) {}

  void run() {
    prefer_huge_pages(host_, bytes_);
    const size_t lanes = std::min({kSlots, usable_cores(), (bytes_ + kSlotBytes - 1) / kSlotBytes});
    std::unique_lock lock(mutex_);
    for (uint32_t slot = 1; slot < lanes; ++slot) {
      if (run_on_new_thread("ncclguard-save", [this, slot] { run_other_lane(slot); })) ++other_lanes_;
    }
    run_lane(0, lock);
    lane_ended_.wait(lock, [&] { return other_lanes_ == 0; });
    close();
    if (failure_) std::rethrow_exception(failure_);
    if (!std::ranges::all_of(parts_, progress::still_allocated))
      throw Failure{Scope::kThisMemory, fmt::format("the memory at {:#x} was freed during the copy", address_)};
  }

 private:
  void run_other_lane(uint32_t slot) {
    std::unique_lock lock(mutex_);
    run_lane(slot, lock);
    --other_lanes_;
    lane_ended_.notify_all();
  }

  void run_lane(uint32_t slot, std::unique_lock<std::mutex>& lock) {
    try {
      while (!failure_ && staged_ != bytes_) {
        const uint64_t start = staged_;
        const uint64_t bytes = stage_next(slot);
        const std::shared_ptr<const char> staging = helper_->slot(slot);
        safe::Fd file = std::move(exported_);
        lock.unlock();
        file = safe::Fd();
        std::memcpy(host_ + start, staging.get(), bytes);
        crash::note_salvaged(bytes);
        lock.lock();
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  // Has the helper put the next bytes into the slot, and returns how many.
  uint64_t stage_next(uint32_t slot) {
    const uint64_t next = address_ + staged_;
    if (next == part_->end()) {
      ++part_;
      is_open_ = false;
    }
    const uint64_t bytes = std::min({uint64_t{kSlotBytes}, bytes_ - staged_, part_->end() - next});
    for (;;) {
      try {
        if (!is_open_) open();
        helper_->ask({.verb = Verb::kCopy, .slot = slot, .offset = next - part_->base, .bytes = bytes});
        staged_ += bytes;
        return bytes;
      } catch (const Helper::Ended&) {
        is_open_ = false;
        if (starts_ >= kMostStarts) throw Failure{Scope::kAnyMemory, "the helper died, and so did its replacement"};
      }
    }
  }

  void open() {
    Export shared = exports_.take(*part_);
    Helper& helper = helpers_.by_device.try_emplace(shared.device, shared.device).first->second;
    if (&helper != helper_) {
      close();
      starts_ = 0;
    }
    helper_ = &helper;
    if (!helper.running()) {
      ++starts_;
      helper.start();
    }
    helper.ask(shared.request, shared.file.get());
    exported_ = std::move(shared.file);
    is_open_ = true;
  }

  // Memory that the helper has open could not be freed by the job. A helper that fails here has lost no bytes.
  void close() {
    try {
      if (helper_ != nullptr && helper_->running()) helper_->ask({.verb = Verb::kClose});
    } catch (const Failure&) {
      helper_ = nullptr;
    } catch (const Helper::Ended&) {
      helper_ = nullptr;
    }
  }

  static constexpr int kMostStarts = 2;

  Helpers& helpers_;
  const std::vector<Allocation> parts_;
  ExportQueue exports_;
  std::vector<Allocation>::const_iterator part_;
  char* const host_;
  const uint64_t address_;
  const uint64_t bytes_;

  std::mutex mutex_;  // guards `part_`, the helper and the rest
  std::condition_variable lane_ended_;
  size_t other_lanes_ = 0;
  uint64_t staged_ = 0;
  Helper* helper_ = nullptr;
  bool is_open_ = false;
  safe::Fd exported_;  // closing it takes as long as copying the mapping, so that is done outside the lock
  int starts_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void transfer(char* host, uint64_t address, uint64_t bytes) {
  auto& helpers = progress::for_process<Helpers>();
  const std::lock_guard lock(helpers.mutex);
  const safe::HeldStandardStreams streams;  // from the exported files and the helper's socket
  Transfer(helpers, host, address, bytes).run();
}

}  // namespace ncclguard::salvage
