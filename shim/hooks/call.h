// One intercepted call, as a handler sees it.
#pragma once

#include <atomic>
#include <optional>

#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::hooks {

// A handler takes this and the call's arguments. It forwards with `call()`, and changes what is forwarded by
// assigning to the arguments that it takes by reference. Between that and `call()` nothing may need the heap.
class Call {
 public:
  struct Function {
    const char* name;
    bool per_thread;  // a null stream means the thread's own default stream
    std::atomic<format::Text> text{0};
  };

  template <class Forward>
  Call(Function& function, const void* real, const void* caller, Forward& forward)
      : function_(function), real_(real), caller_(caller), closure_(&forward), invoke_([](void* closure) {
          return static_cast<int>((*static_cast<Forward*>(closure))());
        }) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The job finds errno as the real function left it.
  ~Call() {
    if (!is_under_way()) errno_ = saved_errno_;
  }

  int operator()() {
    errno_ = saved_errno_;
    state_ = State::kUnderWay;
    result_ = invoke_(closure_);
    state_ = State::kReturned;
    saved_errno_ = errno_;
    return result_;
  }

  [[nodiscard]] const char* name() const { return function_.name; }
  [[nodiscard]] bool per_thread() const { return function_.per_thread; }
  [[nodiscard]] const void* real() const { return real_; }
  [[nodiscard]] const void* caller() const { return caller_; }

  // The real function's answer, once it has been called.
  [[nodiscard]] std::optional<int> result() const {
    return state_ == State::kReturned ? std::optional(result_) : std::nullopt;
  }
  // Seen from a handler, this means that the real function threw or was cancelled.
  [[nodiscard]] bool is_under_way() const { return state_ == State::kUnderWay; }
  [[nodiscard]] format::Text text() const {
    // A thread's record shows it inside a call only by that call's name, so the name may use the reserve.
    if (function_.text == 0) function_.text = journal::store_text(function_.name);
    return function_.text;
  }

 private:
  enum class State : uint8_t { kNotMade, kUnderWay, kReturned };

  Function& function_;
  const void* real_;
  const void* caller_;
  void* closure_;
  int (*invoke_)(void*);
  int& errno_ = safe::thread_errno();
  int saved_errno_ = errno_;
  int result_ = 0;
  State state_ = State::kNotMade;
};

}  // namespace ncclguard::hooks
