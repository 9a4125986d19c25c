// Which incident a failing process can give as its cause, judged without the other ranks' records. Signal-safe.
#pragma once

#include "ncclguard/format/incidents.h"

namespace ncclguard::incident {

struct Cause {
  const format::Incident* incident = nullptr;
  format::Nanos began = 0;
  bool may_be_peer_failure = false;  // the failure of another rank can look the same
};

// Has no incident if the process has worked past them all, or if its trouble began with the loss of a peer, a wait for
// one, or a request to end.
Cause find_cause();

// When the program last caught a signal with which a launcher stops its workers, or 0.
format::Nanos stop_request_time();

}  // namespace ncclguard::incident
