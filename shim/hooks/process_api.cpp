// The C API of ncclguard.h.
#include "incident/incident.h"
#include "incident/program.h"
#include "incident/publisher.h"
#include "journal/storage.h"
#include "ncclguard/ncclguard.h"
#include "options/options.h"
#include "safe/sanitizers.h"
#include "safe/system.h"

using namespace ncclguard;

extern "C" {

[[gnu::visibility("default")]] int ncclguard_annotate(const char* key, const char* value) {
  const safe::HiddenFromSanitizers hidden;
  return incident::annotate(key, value) ? 0 : -1;
}

[[gnu::visibility("default")]] int ncclguard_set_callback(ncclguardCallback callback, void* user) {
  const safe::HiddenFromSanitizers hidden;
  return !options::disabled() && incident::set_callback(callback, user) ? 0 : -1;
}

[[gnu::visibility("default")]] const char* ncclguard_write_dossier() {
  const safe::KeepErrno keep_errno;
  const safe::HiddenFromSanitizers hidden;
  if (!incident::arm() || !incident::write_dossier()) return nullptr;
  return (journal::local_folder().created() ? journal::local_folder() : *journal::mirror_folder()).path();
}
}
