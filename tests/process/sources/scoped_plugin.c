// A plugin with local scope. glibc answers these lookups by who is asking.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int dependency_function(void);

int own_function(void) { return dependency_function(); }

int finds_its_own_symbol(void) { return dlsym(RTLD_DEFAULT, "own_function") == (void*)own_function; }

int finds_the_next_definition(void) { return dlsym(RTLD_NEXT, "dependency_function") == (void*)dependency_function; }
