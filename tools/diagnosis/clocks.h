// One timeline for processes on hosts whose clocks differ.
//
// An all-reduce ends on all its ranks at about the same moment, which gives each host's offset without trusting NTP.
#pragma once

#include <unordered_map>
#include <vector>

#include "dossier/attempt.h"

namespace ncclguard::diagnosis {

class Clocks {
 public:
  explicit Clocks(const dossier::Attempt& attempt);

  dossier::WallTime at(const dossier::Process& process, format::Nanos time) const;
  dossier::WallTime align(const dossier::Process& process, dossier::WallTime own_wall_time) const;
  // Times of these two that lie closer than this may be in either order. 0 on one host.
  int64_t doubt(const dossier::Process& a, const dossier::Process& b) const;

 private:
  struct Clock {
    int64_t ahead = 0;
    int64_t doubt = 0;
    bool aligned = false;
  };
  void align_group(const dossier::Group& group);
  size_t index(const dossier::Process& process) const;

  std::vector<Clock> clocks_{1};  // the first is for processes outside the attempt
  std::unordered_map<const dossier::Process*, size_t> index_;
};

}  // namespace ncclguard::diagnosis
