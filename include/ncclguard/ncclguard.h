/* ncclguard's optional C API. Nothing is linked: each call looks for the preloaded shim, and does nothing without it.
 * Other languages call the shim's own symbols, which take the same arguments: ncclguardWriteDossier is
 * ncclguard_write_dossier, and so on. All are thread-safe; none is for signal handlers.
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

/* Keeps the grace period from ending within this many seconds. Returns 0, or -1. */
static inline int ncclguardExtendGrace(double seconds) {
  int (*function)(double);
  return ncclguardFind_("ncclguard_extend_grace", &function) ? function(seconds) : -1;
}

/* Makes present and future GPU allocations readable after a sticky CUDA error. It does not initialise CUDA. Returns 0,
 * or -1 if something is already known to prevent that; whatever else can be salvaged is still covered. */
static inline int ncclguardEnableSalvage(void) {
  int (*function)(void);
  return ncclguardFind_("ncclguard_enable_salvage", &function) ? function() : -1;
}

/* Copies GPU memory to the host, before or after a sticky error. It first waits for queued work, unless that has
 * faulted or is stuck in a collective. Returns 0, or -1 if it did not copy every byte. The shim then sets errno to
 * EINVAL if only this memory is the trouble, and else to EIO. */
static inline int ncclguardSalvage(void* host, const void* device, size_t bytes) {
  int (*function)(void*, const void*, size_t);
  return ncclguardFind_("ncclguard_salvage", &function) ? function(host, device, bytes) : -1;
}

/* The same, but it also copies after a hardware error, and beside unfinished work that may write the memory. */
static inline int ncclguardSalvageAnyway(void* host, const void* device, size_t bytes) {
  int (*function)(void*, const void*, size_t);
  return ncclguardFind_("ncclguard_salvage_anyway", &function) ? function(host, device, bytes) : -1;
}

/* Why this thread's last of those three calls failed, or "". The text is valid until its next one. */
static inline const char* ncclguardSalvageError(void) {
  const char* (*function)(void);
  return ncclguardFind_("ncclguard_salvage_error", &function) ? function() : "the ncclguard shim is not loaded";
}

/* A JSON object that says what may be wrong with salvaged memory, or null. It is valid until this thread asks again. */
static inline const char* ncclguardSalvageState(void) {
  const char* (*function)(void);
  return ncclguardFind_("ncclguard_salvage_state", &function) ? function() : 0; /* NOLINT: C has no nullptr */
}

#ifdef __cplusplus
}
#endif

#endif
