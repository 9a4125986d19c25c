// Exporting a mapping takes the driver as long as the helper needs to copy one, so a thread does it in advance.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>

#include "salvage/sharing.h"

namespace ncclguard::salvage {

class ExportQueue {
 public:
  explicit ExportQueue(std::span<const progress::Allocation> parts);
  ExportQueue(const ExportQueue&) = delete;
  ExportQueue& operator=(const ExportQueue&) = delete;
  ~ExportQueue();

  // As export_for_helper. `part` is the next of the parts, or the last one again.
  Export take(const progress::Allocation& part);

 private:
  void fill();

  const std::span<const progress::Allocation> parts_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Export> ready_;
  size_t taken_ = 0;
  bool is_filling_ = false;
  bool is_closing_ = false;
};

}  // namespace ncclguard::salvage
