#include "runtime/objects.h"

#include <gtest/gtest.h>

#include <string>
#include <tuple>
#include <vector>

namespace ncclguard::runtime {
namespace {

using Seen = std::vector<std::tuple<std::string, uintptr_t, const void*, int>>;

int note(dl_phdr_info* info, size_t /*size*/, void* seen) {
  static_cast<Seen*>(seen)->emplace_back(info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum);
  return 0;
}

TEST(LoadedObjects, AreThoseThatTheLoaderLists) {
  Seen ours;
  Seen loaders;
  EXPECT_EQ(LoadedObject::visit_all(note, &ours), 0);
  dl_iterate_phdr(note, &loaders);
  EXPECT_GT(ours.size(), 2U);
  EXPECT_EQ(ours, loaders);
}

TEST(LoadedObjects, AVisitEndsWithTheFirstAnswer) {
  int visits = 0;
  const auto second = [](dl_phdr_info*, size_t, void* count) { return ++*static_cast<int*>(count) == 2 ? 7 : 0; };
  EXPECT_EQ(LoadedObject::visit_all(second, &visits), 7);
  EXPECT_EQ(visits, 2);
}

}  // namespace
}  // namespace ncclguard::runtime
