// Another preloaded tool. It wraps one NCCL call and one libc call, and finds the real ones in the usual way.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

typedef int (*AllReduce)(const void*, void*, size_t, int, int, void*, void*);

int ncclAllReduce(const void* input, void* output, size_t count, int type, int reduction, void* communicator,
                  void* stream) {
  fputs("counted an all-reduce\n", stderr);
  return ((AllReduce)dlsym(RTLD_NEXT, "ncclAllReduce"))(input, output, count, type, reduction, communicator, stream);
}

pid_t getppid(void) {
  fputs("counted getppid\n", stderr);
  return ((pid_t(*)(void))dlsym(RTLD_NEXT, "getppid"))();
}
