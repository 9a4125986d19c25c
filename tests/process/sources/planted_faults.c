// One fault for each sanitizer, in a function of its name. As a program, it leaks.
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static volatile int g_count = 1;
static char* volatile g_block;
static atomic_int g_counted;

void plant_address(void) {
  g_block = malloc(1);
  g_block[g_count] = 0;
}

void plant_undefined(void) { g_count += INT_MAX; }

static void* count(void* unused) {
  ++g_count;
  atomic_store_explicit(&g_counted, 1, memory_order_relaxed);
  return unused;
}

void plant_thread(void) {
  pthread_t other;
  pthread_create(&other, NULL, count, NULL);
  while (!atomic_load_explicit(&g_counted, memory_order_relaxed)) {
  }
  ++g_count;
  pthread_join(other, NULL);
}

int main(void) {
  for (int round = 0; round < 100; ++round) g_block = malloc(1);
}
