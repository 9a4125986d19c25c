// All that is known about one attempt: what every view prints.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

struct Diagnosis {
  const dossier::Attempt* attempt = nullptr;
  Finding verdict;        // the first of `findings` that can be one; else `none` or `unknown`
  Findings findings;      // weightiest first
  bool complete = false;  // every rank's file was read, and was whole
};

// The exit status of `report`.
enum Status { kNothingFound = 0, kFound = 1, kUnusable = 2, kInconclusive = 3 };
Status status(const Diagnosis& diagnosis);

Diagnosis diagnose(const Case& job);

}  // namespace ncclguard::diagnosis
