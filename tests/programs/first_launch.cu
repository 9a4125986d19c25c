// Gone as soon as its first launch has returned, with no clean-up of any kind.
#include <sys/syscall.h>

#include "common.cuh"

__global__ void do_nothing() {}

int main() {
  do_nothing<<<1, 1>>>();
  syscall(SYS_exit_group, cudaPeekAtLastError());
}
