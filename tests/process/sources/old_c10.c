/* Stands for libc10.so, from which PyTorch's LOG(FATAL) aborts. */
#include <stdlib.h>

void log_fatal(void) { abort(); }
