// Undoes a step where a scope is left early: the heap ran out, or the real function threw or was cancelled.
#pragma once

namespace ncclguard::progress {

// `undo` neither allocates nor calls the driver, which may have been left with a lock held.
template <class Undo>
class Rollback {
 public:
  explicit Rollback(Undo undo) : undo_(undo) {}
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;
  ~Rollback() {
    if (due_) undo_();
  }

  void dismiss() { due_ = false; }

 private:
  Undo undo_;
  bool due_ = true;
};

}  // namespace ncclguard::progress
