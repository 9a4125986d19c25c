#include "salvage/export_queue.h"

#include "salvage/threads.h"

namespace ncclguard::salvage {
namespace {

constexpr size_t kMostReady = 4;  // each holds a file open

}  // namespace

ExportQueue::ExportQueue(std::span<const progress::Allocation> parts) : parts_(parts) {
  const std::lock_guard lock(mutex_);
  is_filling_ = parts.size() > 1 && run_on_new_thread("ncclguard-save", [this] { fill(); });
}

ExportQueue::~ExportQueue() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !is_filling_; });
}

Export ExportQueue::take(const progress::Allocation& part) {
  std::unique_lock lock(mutex_);
  const bool is_next = &part == parts_.data() + taken_;
  if (is_next) changed_.wait(lock, [&] { return !ready_.empty() || !is_filling_; });
  if (!is_next || ready_.empty()) return export_for_helper(part);
  Export shared = std::move(ready_.front());
  ready_.pop_front();
  ++taken_;
  changed_.notify_all();
  return shared;
}

void ExportQueue::fill() {
  std::unique_lock lock(mutex_);
  try {
    for (const progress::Allocation& part : parts_) {
      changed_.wait(lock, [&] { return ready_.size() < kMostReady || is_closing_; });
      if (is_closing_) break;
      lock.unlock();
      Export shared = export_for_helper(part);
      lock.lock();
      ready_.push_back(std::move(shared));
      changed_.notify_all();
    }
  } catch (...) {
    // take() exports the rest itself, and so meets the failure on a thread that can report it.
    if (!lock) lock.lock();
  }
  is_filling_ = false;
  changed_.notify_all();
}

}  // namespace ncclguard::salvage
