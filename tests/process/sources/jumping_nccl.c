// An NCCL that, once optimised, jumps from one of its exports to another. Each copy says its NAME.
#include <stdio.h>

int ncclGroupEnd(void) {
  puts(NAME);
  return 0;
}

int ncclGroupStart(void) { return ncclGroupEnd(); }
