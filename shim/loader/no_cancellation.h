// Around work of the shim's own that has cancellation points. A thread with a cancellation pending must get as far as
// it would without the shim.
#pragma once

#include <pthread.h>

namespace ncclguard::loader {

class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(previous_, &previous_); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace ncclguard::loader
