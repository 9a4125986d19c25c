// The C API of ncclguard.h.
#include <algorithm>

#include "crash/grace.h"
#include "journal/storage.h"
#include "ncclguard/ncclguard.h"
#include "options/options.h"
#include "publish/c_api.h"
#include "publish/publisher.h"
#include "safe/sanitizers.h"
#include "safe/system.h"
#include "salvage/salvage.h"
#include "startup/startup.h"

using namespace ncclguard;

extern "C" {

[[gnu::visibility("default")]] int ncclguard_annotate(const char* key, const char* value) {
  const safe::HiddenFromSanitizers hidden;
  return publish::annotate(key, value) ? 0 : -1;
}

[[gnu::visibility("default")]] int ncclguard_set_callback(ncclguardCallback callback, void* user) {
  const safe::HiddenFromSanitizers hidden;
  return !options::disabled() && publish::set_callback(callback, user) ? 0 : -1;
}

[[gnu::visibility("default")]] const char* ncclguard_write_dossier() {
  const safe::KeepErrno keep_errno;
  const safe::HiddenFromSanitizers hidden;
  if (!startup::arm() || !publish::write_dossier()) return nullptr;
  return (journal::local_folder().created() ? journal::local_folder() : *journal::mirror_folder()).path();
}

[[gnu::visibility("default")]] int ncclguard_extend_grace(double seconds) {
  constexpr double kYear = 365 * 24 * 3600;
  const safe::HiddenFromSanitizers hidden;
  if (options::disabled() || !(seconds >= 0)) return -1;
  crash::extend_grace(static_cast<uint64_t>(std::min(seconds, kYear) * safe::kSecond));
  return 0;
}

[[gnu::visibility("default")]] int ncclguard_enable_salvage() {
  const safe::HiddenFromSanitizers hidden;
  return salvage::try_to_enable();
}

[[gnu::visibility("default")]] int ncclguard_salvage(void* host, const void* device, size_t bytes) {
  const safe::HiddenFromSanitizers hidden;
  return salvage::try_to_copy(host, device, bytes, false);
}

[[gnu::visibility("default")]] int ncclguard_salvage_anyway(void* host, const void* device, size_t bytes) {
  const safe::HiddenFromSanitizers hidden;
  return salvage::try_to_copy(host, device, bytes, true);
}

[[gnu::visibility("default")]] const char* ncclguard_salvage_error() { return salvage::last_error(); }

[[gnu::visibility("default")]] const char* ncclguard_salvage_state() {
  const safe::HiddenFromSanitizers hidden;
  return salvage::state();
}
}
