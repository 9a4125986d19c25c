// A bug follows the code, and a bad GPU stays where it is: so one that unlike failures keep pointing at is suspect.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "diagnosis/finding.h"

namespace ncclguard::diagnosis {

struct RepeatGpu {
  std::string uuid;
  std::string node;  // where it was last blamed
  size_t jobs = 0;
  size_t signatures = 0;
};

class RepeatGpus {
 public:
  void add(const dossier::Attempt& attempt, const Finding& verdict);
  // Those blamed in several jobs under different signatures.
  std::vector<RepeatGpu> suspects() const;

 private:
  struct Record {
    std::string node;
    std::set<std::string> jobs;
    size_t unlabelled_jobs = 0;
    std::set<std::string> signatures;
  };
  std::map<std::string, Record> by_uuid_;
};

}  // namespace ncclguard::diagnosis
