// Two threads use the GPU and annotate. With an argument they also race on a variable of their own.
#include <pthread.h>
#include <stdio.h>

#include "ncclguard/ncclguard.h"

int cudaMalloc(void**, size_t), cudaMemset(void*, int, size_t), cudaDeviceSynchronize(void);

static int g_rounds = 0;

static void* work(void* races) {
  if (races != NULL) ++g_rounds;
  void* memory = NULL;
  cudaMalloc(&memory, 64);
  cudaMemset(memory, 0, 64);
  ncclguardAnnotate("step", "1");
  cudaDeviceSynchronize();
  return NULL;
}

int main(int count, char** arguments) {
  work(NULL);  // ThreadSanitizer does not see how the simulator orders its own start
  pthread_t threads[2];
  for (int index = 0; index < 2; ++index) pthread_create(&threads[index], NULL, work, count > 1 ? arguments : NULL);
  for (int index = 0; index < 2; ++index) pthread_join(threads[index], NULL);
  puts("done");
  return 0;
}
