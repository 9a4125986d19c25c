/* Holds up threads at random where they read the clock, as a busy machine does. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec* time) {
  enum { kLongestLagUs = 4000 };
  const int result = (int)syscall(SYS_clock_gettime, clock, time);
  usleep((unsigned)(time->tv_nsec % kLongestLagUs));
  return result;
}
