/* ncclguard's optional C API. Nothing is linked: each call looks for the preloaded shim, and does nothing without it.
 * Other languages call the shim's own symbols, which take the same arguments: ncclguard_annotate,
 * ncclguard_set_callback and ncclguard_write_dossier. All are thread-safe; none is for signal handlers.
 */
#ifndef NCCLGUARD_NCCLGUARD_H_
#define NCCLGUARD_NCCLGUARD_H_

#include <dlfcn.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `event` is "fault", "nccl_error", "breach", "stall" or "abort". `folder` is the dossier's, or "". */
typedef void (*ncclguardCallback)(const char* event, const char* folder, void* user);

/* Not part of the API. Stores the shim's function in `*function`, and says whether there is one. */
static inline int ncclguardFind_(const char* name, void* function) {
  void* program = dlopen(0, RTLD_LAZY); /* NOLINT: C has no nullptr */
  void* found = dlsym(program, name);
  if (!found) dlerror();
  memcpy(function, &found, sizeof found);
  dlclose(program);
  return !!found;
}

/* Keeps the newest value of up to 64 keys, such as "step" and "1200", in the dossier. A key has at most 32 bytes, and
 * a value is cut at 88. Returns 0, or -1 if it was not kept. */
static inline int ncclguardAnnotate(const char* key, const char* value) {
  int (*function)(const char*, const char*);
  return ncclguardFind_("ncclguard_annotate", &function) ? function(key, value) : -1;
}

/* Has `callback` called after each incident, on a thread of the shim's, once the dossier is written. A death or an exit
 * waits NCCLGUARD_HANDLER_TIMEOUT for it. It replaces any earlier one; null removes it. Returns 0, or -1. */
static inline int ncclguardSetCallback(ncclguardCallback callback, void* user) {
  int (*function)(ncclguardCallback, void*);
  return ncclguardFind_("ncclguard_set_callback", &function) ? function(callback, user) : -1;
}

/* Brings every file of the dossier up to date, on a network folder too. It is no incident.
 * Returns the folder, which stays valid, or null. */
static inline const char* ncclguardWriteDossier(void) {
  const char* (*function)(void);
  return ncclguardFind_("ncclguard_write_dossier", &function) ? function() : 0; /* NOLINT: C has no nullptr */
}

#ifdef __cplusplus
}
#endif

#endif
