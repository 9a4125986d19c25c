// As CUDA programs under AddressSanitizer do, with -DOWN_OPTIONS. An argument makes it write past its block.
#include <stdio.h>
#include <stdlib.h>

#include "ncclguard/ncclguard.h"

#ifdef OWN_OPTIONS
const char* __asan_default_options(void) { return "protect_shadow_gap=0:exitcode=23"; }
#endif

int main(int count, char** arguments) {
  (void)arguments;
  ncclguardWriteDossier();
  volatile char* block = malloc(1);
  block[count - 1] = 1;
  free((void*)block);
  puts("done");
  return 0;
}
