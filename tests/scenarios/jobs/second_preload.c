// Another tool that hooks dlsym, as GPU-sharing libraries do. It forwards by an ordinary call.
#define _GNU_SOURCE
#include <dlfcn.h>

#ifdef __aarch64__
#define DLSYM_VERSION "GLIBC_2.17"
#else
#define DLSYM_VERSION "GLIBC_2.2.5"
#endif

void* dlsym(void* handle, const char* name) {
  void* (*real)(void*, const char*) = (void* (*)(void*, const char*))dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
  return real(handle, name);
}
