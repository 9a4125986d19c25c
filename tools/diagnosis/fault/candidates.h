// Suspects and windows as people and scripts read them.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/fault/judgement.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis::fault {

// "scale<4>", "all-reduce 9042", "a copy of 4 MiB"
std::string title_of(const Suspect& suspect);

// "launch 48113", "launch 7 (node 31 of graph 2, replay 9)"
std::string place_of(const Suspect& suspect);

// "train.py:88"
std::string brief(const SourceSite& site);

// "stream 2, launches 40 to 64"
std::string window_phrase(const Scene& scene, const Window& window);

Candidate make_candidate(const Case& job, const Scene& scene, const Suspect& suspect);

// "windows.N.*"
std::vector<Detail> window_details(const Scene& scene, const std::vector<Window>& windows);

}  // namespace ncclguard::diagnosis::fault
