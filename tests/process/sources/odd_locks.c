/* Stands for file systems on which pruning's locks behave differently. ODD_LOCKS says how. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int file, int operation) {
  const char* how = getenv("ODD_LOCKS");
  struct stat status;
  fstat(file, &status);
  while (strcmp(how, "endless") == 0 && S_ISDIR(status.st_mode)) pause();
  if (strcmp(how, "refused") == 0) {
    errno = ENOSYS;
    return -1;
  }
  return strcmp(how, "per-node") == 0 ? 0 : (int)syscall(SYS_flock, file, operation);
}
