// A thread's open group. NCCL launches nothing until the outermost ncclGroupEnd, so neither does the shim.
#pragma once

#include <optional>
#include <vector>

#include "guard/member.h"

namespace ncclguard::collective {

struct Group {
  int depth = 0;
  std::vector<guard::Member> members;
  std::vector<std::pair<comm::CommunicatorRef, const ncclComm_t*>> created;

  [[nodiscard]] bool open() const { return depth > 0; }
};

Group& this_group();

// Records a request, checks its extents and, in strict mode, finds it a staging buffer.
guard::Member admit(const comm::Request& request, const comm::CommunicatorRef& communicator, format::Site site);

// Whether NCCL holds the operation until the group ends. With one rank it runs a collective at once, even in a group.
bool is_deferred(const guard::Member& member);

}  // namespace ncclguard::collective
