// A JVM agent that arms the shim, if there is one.
#include "ncclguard/ncclguard.h"

int Agent_OnLoad(void* machine, char* options, void* reserved) {
  (void)machine, (void)options, (void)reserved;
  ncclguardWriteDossier();
  return 0;
}
