/* Stands for a disk that takes REMOVAL_MS milliseconds to remove a folder. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int unlinkat(int folder, const char* name, int flags) {
  if (flags & AT_REMOVEDIR) usleep((useconds_t)strtoul(getenv("REMOVAL_MS"), NULL, 10) * 1000);
  return (int)syscall(SYS_unlinkat, folder, name, flags);
}
