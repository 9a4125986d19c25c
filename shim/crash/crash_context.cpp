#include "crash/crash_context.h"

#include <gnu/libc-version.h>
#include <unwind.h>

#include <algorithm>
#include <boost/stacktrace/safe_dump_to.hpp>
#include <exception>
#include <typeinfo>

#include "callsite/python_crash.h"
#include "journal/journal.h"
#include "ncclguard/settings.h"
#include "runtime/objects.h"
#include "runtime/recoverable.h"
#include "safe/racy.h"

namespace ncclguard::crash {
namespace {

std::optional<runtime::LoadedObject> find_libc() {
  return runtime::LoadedObject::holding(reinterpret_cast<uintptr_t>(&gnu_get_libc_version));
}

bool lies_in(const void* function, uintptr_t return_address) {
  return function != nullptr && _Unwind_FindEnclosingFunction(reinterpret_cast<void*>(return_address)) == function;
}

// std::exception_ptr as the ABI returns it. The reference that it holds is never released.
struct ThrownObject {
  void* address;
  ~ThrownObject() {}  // NOLINT(modernize-use-equals-default): a trivial type would be returned in a register
};

// The shim's own C++ runtime is private and knows nothing of the job's exceptions, so the job's runtime is asked.
class CxxRuntime {
 public:
  explicit CxxRuntime(const runtime::LoadedObject& object)
      : is_gnu_(object.symbol("_ZN9__gnu_cxx27__verbose_terminate_handlerEv") != nullptr),
        terminate_(object.symbol("_ZSt9terminatev")),
        current_type_(reinterpret_cast<const std::type_info* (*)()>(object.symbol("__cxa_current_exception_type"))),
        current_object_(reinterpret_cast<ThrownObject (*)()>(object.symbol("_ZSt17current_exceptionv"))) {}

  bool terminates_at(uintptr_t return_address) const { return lies_in(terminate_, return_address); }

  void read(Exception& exception) const {
    if (!is_gnu_ || current_type_ == nullptr || current_object_ == nullptr) return;
    void* object = current_object_().address;
    if (object == nullptr) return;
    const std::type_info* type = current_type_();
    exception.type = type->name();
    if (typeid(std::exception).__do_catch(type, &object, 1)) {
      exception.text = static_cast<const std::exception*>(object)->what();
    }
  }

 private:
  bool is_gnu_;
  void* terminate_;
  const std::type_info* (*current_type_)();
  ThrownObject (*current_object_)();
};

// glibc's struct abort_msg_s.
struct AbortMessage {
  unsigned size;
  char text[1];
};

}  // namespace

CrashContext::CrashContext(uintptr_t address, From from) {
  runtime::run_recoverable([this] { boost::stacktrace::safe_dump_to(frames_, sizeof frames_); });
  count_ = static_cast<size_t>(std::find(frames_, frames_ + kMostFrames, 0) - frames_);
  first_ = static_cast<size_t>(std::find(frames_, frames_ + count_, address) - frames_);
  if (first_ == count_) {
    first_ = 0;
    count_ = 1;
  }
  // Readers step back from a return address into its call.
  frames_[first_] = from == From::kSignal ? address + 1 : address;
}

format::Site CrashContext::record_stack() const {
  runtime::run_recoverable([this] {
    for (const uintptr_t address : frames()) {
      if (const auto object = runtime::LoadedObject::holding(address - 1)) object->record();
    }
  });
  format::Site site = 0;
  runtime::run_recoverable([&] { site = callsite::python::site_at_crash(); });
  for (size_t depth = frames().size(); depth-- > 0;) {
    auto* slot = journal::claim<format::Frame>();
    if (slot == nullptr) return format::kSiteNoRoom;
    journal::commit(*slot, {.kind = format::FrameKind::kNative, .caller = site, .position = frames()[depth]},
                    &format::Frame::kind);
    site = static_cast<format::Site>(slot - journal::slots<format::Frame>().data()) + 1;
  }
  return site | (count_ == kMostFrames ? format::kSiteCut : 0);
}

Exception CrashContext::exception() const {
  Exception exception;
  runtime::run_recoverable([&] {
    for (const uintptr_t address : frames()) {
      const auto object = runtime::LoadedObject::holding(address - 1);
      if (!object) continue;
      const CxxRuntime runtime(*object);
      exception.uncaught = exception.uncaught || runtime.terminates_at(address);
      if (exception.type.empty()) runtime.read(exception);
    }
  });
  return exception;
}

bool CrashContext::is_in_libc_abort() const {
  bool found = true;
  runtime::run_recoverable([&] {
    const auto libc = find_libc();
    if (!libc || frames().size() == 1) return;
    const void* const abort = libc->symbol("abort");
    found = std::any_of(frames().begin(), frames().end(), [&](uintptr_t address) { return lies_in(abort, address); });
  });
  return found;
}

format::Text record_libc_abort_message() {
  format::Text text = 0;
  runtime::run_recoverable([&] {
    const auto libc = find_libc();
    const auto* slot = libc ? static_cast<const AbortMessage* const*>(libc->symbol("__abort_msg")) : nullptr;
    // The C library maps the message behind a sanitizer's back, often where another thread's memory was.
    if (slot != nullptr && *slot != nullptr) {
      text = safe::racy([&] { return journal::store_text(settings::trim((*slot)->text)); });
    }
  });
  return text;
}

}  // namespace ncclguard::crash
