/* Stands for MPI on a crowded host. Its second barrier spins for ever, and its stack changes only every 60 ms, as that
   of a thread does which seldom gets a core. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int turn;

static void* give_turns(void* unused) {
  while (usleep(60000) == 0) ++turn;
  return unused;
}

__attribute__((noinline)) static void await_turn(void) {
  const int seen = turn;
  while (turn == seen) continue;
}

int MPI_Init(void) {
  pthread_t thread;
  return pthread_create(&thread, NULL, give_turns, NULL);
}

int MPI_Comm_rank(int world, int* rank) {
  (void)world;
  *rank = (int)strtol(getenv("RANK"), NULL, 10);
  return 0;
}

int MPI_Barrier(void) {
  static int calls;
  if (++calls == 1) return 0;
  for (;;) {
    await_turn();
    await_turn();
  }
}
