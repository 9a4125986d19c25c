// A large job's files are read on several threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace ncclguard::dossier {

// Calls `visit` with each index below `count`, in any order.
template <class Visit>
void for_each_file(size_t count, Visit visit) {
  constexpr size_t kFilesPerThread = 256;
  constexpr size_t kMostThreads = 4;
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) visit(index);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(count / kFilesPerThread, kMostThreads)) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace ncclguard::dossier
