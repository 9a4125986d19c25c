// The checklist over a whole job: what differs between ranks, and on which ranks an item is suspect.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "diagnosis/health/checklist.h"

namespace ncclguard::diagnosis {

struct Difference {
  Topic topic = Topic::kSettings;
  std::string what;
  std::string text;         // "NCCL is 2.28.9 on ranks 0-6, 2.27.5 on rank 7"
  bool must_agree = false;  // NCCL may fail or hang otherwise
  std::vector<Place> odd;   // the ranks outside the majority; empty where there is none
};

class Survey {
 public:
  explicit Survey(const dossier::Attempt& attempt);

  // Weightiest first.
  const std::vector<Difference>& differences() const { return differences_; }

  // That process's items, and what the other ranks add to each.
  Items items(const Place& place, format::Nanos moment) const;

  // Adds the items and the differences to a finding's evidence and details.
  void add_to(Finding& finding, const Items& items) const;

 private:
  size_t colleagues(const Place& place) const;

  const dossier::Attempt& attempt_;
  std::vector<Difference> differences_;
  std::map<std::string, size_t> users_;  // by GPU
  struct Suspects {
    std::vector<int> ranks;
    Item first;
  };
  std::map<Topic, Suspects> suspects_;
};

}  // namespace ncclguard::diagnosis
