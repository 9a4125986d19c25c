/* Stands for a file server that has gone: opening a folder whose path holds "/network" never returns. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

DIR* opendir(const char* path) {
  while (strstr(path, "/network") != NULL) pause();
  return ((DIR * (*)(const char*)) dlsym(RTLD_NEXT, "opendir"))(path);
}
