#include "loader/nccl_library.h"

#include <atomic>

#include "loader/lookup.h"

namespace ncclguard::loader {
namespace {

struct Known {
  Extent extent;
  NcclLibrary library;
  const Known* next;
};

std::atomic<const Known*> g_known{nullptr};

template <class Function>
void fill(Function& member, const void* function, const char* name) {
  member = reinterpret_cast<Function>(find_beside(function, name, kNcclFamily));
}

const Known* holding(const void* address) {
  const Known* known = g_known.load();
  while (known != nullptr && !known->extent.holds(address)) known = known->next;
  return known;
}

}  // namespace

bool in_nccl(const void* address) { return holding(address) != nullptr; }

const NcclLibrary& nccl_library(const void* function) {
  if (const Known* known = holding(function)) return known->library;
  NcclLibrary library{};
  decltype(&::ncclGetVersion) version = nullptr;
  fill(version, function, "ncclGetVersion");
  fill(library.size, function, "ncclCommCount");
  fill(library.rank, function, "ncclCommUserRank");
  fill(library.abort, function, "ncclCommAbort");
  fill(library.last_error, function, "ncclGetLastError");
  if (version != nullptr) version(&library.version);
  library.path = path_of(version != nullptr ? reinterpret_cast<const void*>(version) : function);

  auto* added = new Known{extent_of(function), library, g_known.load()};
  while (!g_known.compare_exchange_weak(added->next, added)) {
  }
  return added->library;
}

}  // namespace ncclguard::loader
