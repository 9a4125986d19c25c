/* Makes the loading of NVML slow, forks from another thread meanwhile, and says what the child inherited. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int loading;
static atomic_int forking;

static void* fork_once(void* unused) {
  forking = 1;
  const pid_t child = fork();
  if (child == 0) _exit(loading);
  int status = 0;
  waitpid(child, &status, 0);
  fprintf(stderr, "forked %s the loading\n", status == 0 ? "after" : "during");
  return unused;
}

void* dlopen(const char* name, int flags) {
  void* (*next)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
  if (name != NULL && strstr(name, "libnvidia-ml") != NULL) {
    pthread_t thread;
    loading = 1;
    pthread_create(&thread, NULL, fork_once, NULL);
    pthread_detach(thread);
    while (!forking) usleep(1000);
    usleep(200000);
    loading = 0;
  }
  return next(name, flags);
}
