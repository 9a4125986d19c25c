#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>
#include <vector>

#include "safe/system.h"

namespace ncclguard::safe {
namespace {

// For the calling thread alone.
bool forbid_process_vm_readv(int error) {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

void read_up_to_a_hole() {
  const size_t page = getpagesize();
  const size_t size = 32 * page;  // more than a pipe holds
  auto* memory = static_cast<char*>(mmap(nullptr, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(memory, size, PROT_READ | PROT_WRITE), 0);
  for (size_t at = 0; at < size; ++at) memory[at] = static_cast<char>(at % 127);
  std::vector<char> copy(size);
  errno = EDOM;
  EXPECT_TRUE(read_memory(copy.data(), memory + 1, size - 1));
  EXPECT_EQ(std::memcmp(copy.data(), memory + 1, size - 1), 0);
  EXPECT_FALSE(read_memory(copy.data(), memory + 1, size));
  EXPECT_FALSE(read_memory(copy.data(), nullptr, 1));
  EXPECT_EQ(errno, EDOM);
  munmap(memory, size + page);
}

class ReadMemory : public testing::TestWithParam<int> {};

TEST_P(ReadMemory, CopiesWhatIsReadableAndNothingElse) {
  bool filtered = true;
  std::thread([&] {
    filtered = GetParam() == 0 || forbid_process_vm_readv(GetParam());
    if (filtered) read_up_to_a_hole();
  }).join();
  if (!filtered) GTEST_SKIP() << "this kernel takes no seccomp filter";
}

INSTANTIATE_TEST_SUITE_P(WhenTheSystemCallFailsWith, ReadMemory, testing::Values(0, EPERM, ENOSYS));

}  // namespace
}  // namespace ncclguard::safe
