// The C API of ncclguard.h.
#include "incident/incident.h"
#include "incident/program.h"
#include "incident/publisher.h"
#include "journal/storage.h"
#include "ncclguard/ncclguard.h"
#include "options/options.h"
#include "safe/system.h"

using namespace ncclguard;

extern "C" {

[[gnu::visibility("default")]] int ncclguard_annotate(const char* key, const char* value) {
  return incident::annotate(key, value) ? 0 : -1;
}

[[gnu::visibility("default")]] int ncclguard_set_callback(ncclguardCallback callback, void* user) {
  return !options::disabled() && incident::set_callback(callback, user) ? 0 : -1;
}

[[gnu::visibility("default")]] const char* ncclguard_write_dossier() {
  const safe::KeepErrno keep_errno;
  if (!incident::arm() || !incident::write_dossier()) return nullptr;
  return (journal::local_folder().created() ? journal::local_folder() : *journal::mirror_folder()).path();
}
}
