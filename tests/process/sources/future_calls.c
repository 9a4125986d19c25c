/* Stands for a later driver and NCCL, with calls and signatures that the shim's tables lack. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#ifdef CALLER
int ncclFutureReduce(void);
int ncclOtherProjectsCall(void);
int call_both(void) { return ncclFutureReduce() + ncclOtherProjectsCall(); }
#else
int ncclFutureReduce(void) { return 1; }
int pncclFutureReduce(void) { return 1; }
int ncclFutureScatter(void) { return 2; }
int pncclFutureScatter(void) { return 2; }
int ncclOtherProjectsCall(void) { return 3; }

int cuLaunchGrid(void) { return 0; }
int cuLaunchKernel_v9(void) { return 5; }
static int future(void) { return 4; }

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long flags, void* status) {
  int (*next)(const char*, void**, int, unsigned long, void*) = dlsym(RTLD_NEXT, "cuGetProcAddress_v2");
  if (!strstr(name, "Future") && version < 99000) return next(name, function, version, flags, status);
  *function = future;
  return 0;
}
#endif
