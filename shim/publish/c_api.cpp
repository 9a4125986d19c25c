#include "publish/c_api.h"

#include <algorithm>

#include "journal/journal.h"
#include "options/masking.h"
#include "runtime/arming.h"
#include "runtime/objects.h"
#include "runtime/python.h"
#include "runtime/recoverable.h"
#include "safe/lock.h"
#include "safe/worker.h"
#include "safe/writer.h"

namespace ncclguard::publish {
namespace {

using format::Annotation;

constexpr size_t kMostAnnotations = 64;
constexpr size_t kLongestSearched = 16 << 10;  // of a value, for the end of a secret that begins in the part kept

struct Callback {
  ProgramCallback function = nullptr;
  void* user = nullptr;
};

safe::LockWord g_lock{0};  // guards the three below
Annotation g_annotations[kMostAnnotations];
size_t g_annotation_count = 0;
Callback g_callback;
std::atomic<incident::Events> g_events{0};

void copy_to_journal(size_t index) {
  safe::raise_to(journal::section<Annotation>().claimed, index + 1);
  journal::commit(journal::slots<Annotation>()[index], g_annotations[index], &Annotation::time);
}

Callback current_callback() {
  const safe::TimedLock lock(g_lock, safe::kSecond);
  return g_callback;
}

// Code that lies in no file was made by ctypes or its like, and would enter an interpreter that is being torn down.
bool can_run(ProgramCallback function) {
  if (function == nullptr || !runtime::python_is_finalizing()) return function != nullptr;
  bool compiled = false;
  runtime::run_recoverable(
      [&] { compiled = runtime::LoadedObject::holding(reinterpret_cast<uintptr_t>(function)).has_value(); });
  return compiled;
}

uint64_t run_callback() {
  const incident::Events events = g_events.exchange(0);
  for (size_t event = 0; event < incident::kEventNames.size(); ++event) {
    if ((events & (1U << event)) == 0) continue;
    const Callback callback = current_callback();
    if (can_run(callback.function)) callback.function(incident::kEventNames[event], journal::folder(), callback.user);
  }
  return safe::kForever;
}

constinit safe::Worker g_callback_thread(run_callback);

}  // namespace

bool annotate(const char* key, const char* value) {
  if (key == nullptr || value == nullptr || *key == '\0' || strlen(key) > sizeof(Annotation::key)) return false;
  Annotation note{safe::now()};
  const std::string_view kept_key = options::mask(key, note.key);
  options::mask({value, strnlen(value, kLongestSearched)}, note.value, key);

  const safe::TimedLock lock(g_lock, safe::kSecond);
  if (!lock) return false;
  size_t index = 0;
  while (index < g_annotation_count && safe::field_text(g_annotations[index].key) != kept_key) ++index;
  if (index == kMostAnnotations) return false;
  g_annotation_count = std::max(g_annotation_count, index + 1);
  g_annotations[index] = note;
  if (runtime::armed()) copy_to_journal(index);
  return true;
}

void record_annotations() {
  const safe::TimedLock lock(g_lock, safe::kSecond);
  for (size_t index = 0; index < g_annotation_count; ++index) copy_to_journal(index);
}

bool set_callback(ProgramCallback callback, void* user) {
  const safe::TimedLock lock(g_lock, safe::kSecond);
  if (!lock) return false;
  g_callback = {callback, user};
  return callback == nullptr || g_callback_thread.running() || g_callback_thread.start("ncclguard-call");
}

void request_callback(incident::Events events) {
  if (events == 0 || !g_callback_thread.running()) return;
  g_events |= events;
  g_callback_thread.request();
}

void wait_for_callback(uint64_t timeout) { g_callback_thread.finish(timeout); }

void forget_callback() {
  g_lock = 0;
  options::unlock_secrets();
  g_callback = {};
  g_callback_thread.forget_thread();
}

}  // namespace ncclguard::publish
