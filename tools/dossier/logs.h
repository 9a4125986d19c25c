// Finds the state records in a job's log.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace ncclguard::dossier {

// The log may arrive in pieces of any size. Its lines may have any prefix, or be wrapped in a JSON string as by a
// container runtime. A record that srun or Open MPI cut up is put together again.
class LogScanner {
 public:
  // The text that `found` gets begins with a record, and may be cut short or go on after it.
  explicit LogScanner(std::function<void(std::string_view record)> found) : found_(std::move(found)) {}
  void feed(std::string_view piece);
  void finish();

  // Records that were withheld because their sums show that they are not as they were written.
  size_t garbled() const { return garbled_; }

 private:
  void scan(size_t limit);
  void take(std::string_view prefix, std::string_view rest);

  std::function<void(std::string_view)> found_;
  std::string pending_;
  size_t scanned_ = 0;  // of `pending_`; that part is kept for the prefix of the line that follows
  size_t garbled_ = 0;
};

}  // namespace ncclguard::dossier
