// Built as an NCCL, or with CALLER as a program. Its threads are cancelled inside hooked calls.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#ifndef CALLER
int ncclGroupEnd(void) { return pthread_cancel(pthread_self()) + pause(); }
#else
int ncclGroupEnd(void);

static ssize_t never_write(void* cookie, const char* bytes, size_t size) {
  return pthread_cancel(pthread_self()) + pause();
}

static void print(FILE* file, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  vfprintf(file, pattern, arguments);
  va_end(arguments);
}

static void* block(void* file) {
  if (file != NULL) print(file, "%d\n", 1);
  if (file == NULL) ncclGroupEnd();
  return NULL;
}

int main(void) {
  FILE* file = fopencookie(NULL, "w", (cookie_io_functions_t){.write = never_write});
  setvbuf(file, NULL, _IONBF, 0);
  void* arguments[] = {file, NULL};
  for (int i = 0; i < 2; ++i) {
    pthread_t thread;
    void* result = NULL;
    pthread_create(&thread, NULL, block, arguments[i]);
    pthread_join(thread, &result);
    puts(result == PTHREAD_CANCELED ? "cancelled" : "returned");
  }
  fflush(stdout);
  _exit(0);
}
#endif
