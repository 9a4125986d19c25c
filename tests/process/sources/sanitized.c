// Built with AddressSanitizer, whose runtime calls dlsym for every function that it wraps while it starts.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  char* text = strdup("sanitized");
  puts(text);
  free(text);
  return 0;
}
