/* Jumps out of its own abort, makes an annotation and waits to be killed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static sigjmp_buf g_before;

static void jump(int number) { siglongjmp(g_before, number); }

int main(void) {
  ((const char* (*)(void))dlsym(RTLD_DEFAULT, "ncclguard_write_dossier"))();
  signal(SIGABRT, jump);
  if (sigsetjmp(g_before, 1) == 0) abort();
  ((int (*)(const char*, const char*))dlsym(RTLD_DEFAULT, "ncclguard_annotate"))("after", "the-jump");
  pause();
}
