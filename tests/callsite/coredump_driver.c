/* The one driver call that an autopsy needs. It prints what it is told, and answers REFUSE=SETTING:RESULT for one. */
#include <stdio.h>
#include <stdlib.h>

enum { kFile = 5 };

int cuCoredumpSetAttributeGlobal(int setting, void* value, size_t* bytes) {
  int refused = 0, result = 0;
  if (getenv("REFUSE") && sscanf(getenv("REFUSE"), "%d:%d", &refused, &result) == 2 && refused == setting)
    return result;
  if (setting == kFile) {
    printf("%d=%s\n", setting, (char*)value);
  } else {
    printf("%d=%u\n", setting, *bytes == 1 ? *(unsigned char*)value : *(unsigned*)value);
  }
  return fflush(stdout);
}
