#include "health/python_hooks.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "callsite/libraries.h"
#include "callsite/python_exception.h"
#include "health/clean_up.h"
#include "health/compiled_code.h"
#include "health/exceptions.h"
#include "health/python_api.h"
#include "health/worker_tracebacks.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "ncclguard/vendor/python.h"
#include "options/environment.h"
#include "options/launcher.h"
#include "runtime/arming.h"
#include "safe/forks.h"
#include "safe/sanitizers.h"

namespace ncclguard::health {
namespace {

namespace python = callsite::python;
using Object = PythonApi::Object;
using Init = int (*)(Object, Object, Object);

NCCLGUARD_INHERITED std::atomic_flag g_requested;
NCCLGUARD_INHERITED std::atomic<bool> g_installed{false};
NCCLGUARD_INHERITED Start g_start = nullptr;
NCCLGUARD_INHERITED Init g_init_exit = nullptr;
NCCLGUARD_INHERITED Object g_zero = nullptr;
std::atomic<pid_t> g_started_cuda{0};
thread_local bool t_looking = false;

bool has_gpu_library() { return callsite::is_loaded("libcuda") || callsite::is_loaded("libnccl.so"); }

// An exception arms a GPU program that has given its GPU no work yet, but none of that program's helpers.
bool is_part_of_a_job(bool came_from_a_worker) {
  if (g_started_cuda == getpid()) return true;
  if (!options::is_spawned_worker()) return came_from_a_worker || has_gpu_library();
  return options::read_ranks(true).rank >= 0 && has_gpu_library();
}

bool is_in(const std::optional<python::SourcePosition>& at, std::string_view file, std::string_view function) {
  return at && at->file.ends_with(file) && at->function == function;
}

// A barrier in a `finally` block may time out, and its exception then hides the one that matters.
void drop_clean_ups_error(std::vector<python::Raised>& chain) {
  if (chain.size() < 2 || !chain[1].only_context) return;
  const std::vector<python::SourcePosition>& stack = chain[0].stack;
  if (!stack.empty() && vendor::calls_peers(stack.back().file) && is_clean_up_for(chain[1], stack))
    chain.erase(chain.begin());
}

bool pass_on(const python::Runtime& runtime, uintptr_t exception, uint32_t flags) {
  std::vector<python::Raised> chain = python::read_chain<python::OwnMemory>(runtime, exception);
  if (chain.empty()) return true;
  const bool did_work = runtime::armed_here() && format::work_count(journal::coverage()) != 0;
  if (!did_work && vendor::mentions(chain.front().type, vendor::kLaunchersExceptions)) return true;

  // Python code may take the program's locks and runs its signal handlers, so none runs unless the program is ending.
  const bool ends = flags == format::kUncaught || flags == format::kLedToExit;
  if (flags == format::kUncaught || (ends && chain.front().message.empty())) {
    const PythonApi& api = python_api();
    chain.front().message = api.text(api.str(reinterpret_cast<Object>(exception)));
    if (!api.settle()) return false;
  }
  if (ends) drop_clean_ups_error(chain);
  const bool came_from_a_worker = follow_into_workers(chain);
  if (!runtime::armed_here() && (!ends || !is_part_of_a_job(came_from_a_worker) || !g_start())) return true;
  if (ends && !map_compiled_code(chain)) return false;
  note_exception(std::move(chain), flags);
  return true;
}

enum class Seen { kUncaught, kAtExit, kPrinted, kOpeningFile };

// As note_exception takes them; nothing for an exception that is of no interest.
std::optional<uint32_t> flags_for(const python::Runtime& runtime, uintptr_t thread, uintptr_t exception, Seen seen) {
  if (seen == Seen::kAtExit) return safe::is_main_thread() ? format::kLedToExit : 0;
  if (seen == Seen::kUncaught) {
    // A prompt or a library may print an exception in the same way as one that ends the program.
    const bool has_frames =
        python::walk<python::OwnMemory>(runtime.layout, thread, 0, [](auto&) {}) != python::Walk::kWhole;
    return has_frames || python_api().sys_attribute("ps1") != nullptr ? 0 : format::kUncaught;
  }
  const std::optional<python::SourcePosition> catcher = python::catcher_of(runtime, exception);
  if (is_in(catcher, "/multiprocessing/process.py", "_bootstrap")) return format::kUncaught;
  if (is_in(catcher, "/threading.py", "_bootstrap_inner")) return format::kEndedThread;
  return seen == Seen::kPrinted ? std::optional<uint32_t>(0) : std::nullopt;
}

// `exception` is 0 for the one that is being handled, and then `traceback` must be its own or 0. Returns false with
// Python's error set.
bool look_at(uintptr_t exception, Seen seen, uintptr_t traceback = 0) {
  const bool may_arm = seen != Seen::kOpeningFile && (seen != Seen::kPrinted || g_started_cuda == getpid());
  if (t_looking || (!runtime::armed_here() && (!may_arm || runtime::arming_decided()))) return true;
  const safe::KeepErrno keep_errno;
  const safe::HiddenFromSanitizers hidden;
  const python::Runtime* runtime = python::find_runtime();
  const uintptr_t thread = runtime != nullptr && runtime->is_initialized() != 0 ? runtime->own_thread() : 0;
  if (thread == 0) return true;
  if (exception == 0) exception = python::handled_exception<python::OwnMemory>(*runtime, thread);
  if (exception == 0 || (traceback != 0 && python::traceback_of(*runtime, exception) != traceback)) return true;
  bool goes_on = true;
  t_looking = true;
  loader::if_memory_allows([&] {
    if (const std::optional<uint32_t> flags = flags_for(*runtime, thread, exception, seen))
      goes_on = pass_on(*runtime, exception, *flags);
  });
  t_looking = false;
  return goes_on;
}

uintptr_t argument(Object arguments, long index) {
  const PythonApi& api = python_api();
  return index < api.tuple_size(arguments) ? reinterpret_cast<uintptr_t>(api.tuple_item(arguments, index)) : 0;
}

int audit(const char* event, Object arguments, void*) {
  bool goes_on = true;
  if (event[0] == 'o' && std::strcmp(event, "object.__getattr__") == 0) {
    // Reading a traceback's frame raises this event.
    if (const uintptr_t object = argument(arguments, 0)) goes_on = look_at(0, Seen::kPrinted, object);
  } else if (event[0] == 'o' && std::strcmp(event, "open") == 0) {
    // Up to 3.12, all that shows of an exception which ends a thread is that its printer opens the sources.
    if (!safe::is_main_thread()) goes_on = look_at(0, Seen::kOpeningFile);
  } else if (event[0] == 's' && std::strcmp(event, "sys.excepthook") == 0) {
    goes_on = look_at(argument(arguments, 2), Seen::kUncaught);
  }
  return goes_on ? 0 : -1;
}

// None and 0 are single objects, so comparing with them runs no code of the program's.
int init_exit(Object self, Object arguments, Object keywords) {
  const auto status = reinterpret_cast<Object>(argument(arguments, 0));
  const bool fails = status != nullptr && status != python_api().none && status != g_zero;
  return look_at(0, fails ? Seen::kAtExit : Seen::kPrinted) ? g_init_exit(self, arguments, keywords) : -1;
}

int install(void*) {
  const PythonApi& api = python_api();
  g_zero = api.from_long(0);
  api.add_audit_hook(audit, nullptr);
  auto** type = static_cast<void**>(*api.system_exit_type);
  constexpr size_t kLongestHeader = 4;
  if (void** own_type = std::find(type, type + kLongestHeader, api.type_type); own_type != type + kLongestHeader) {
    Init& init = *reinterpret_cast<Init*>(own_type + python::kTypeToInit);
    g_init_exit = init;
    safe::store(init, init_exit);
  }
  g_installed = true;
  return api.settle() ? 0 : -1;
}

}  // namespace

void hook_python(Start start) {
  if (g_requested.test_and_set()) return;
  const safe::KeepErrno keep_errno;
  g_start = start;
  const PythonApi* api = find_python_api();
  if (api == nullptr || api->is_initialized() == 0 || api->add_pending_call(install, nullptr) != 0) g_requested.clear();
}

void python_imports(const char* symbol, Start start) {
  if (g_requested.test() || options::started_disabled()) return;
  const safe::KeepErrno keep_errno;
  if (std::strcmp(symbol, "PyInit__multiprocessing") == 0 || has_gpu_library()) hook_python(start);
}

void note_cuda_started() { g_started_cuda = getpid(); }

void run_in_python(bool (*work)()) {
  const auto run = [](void* pointer) {
    bool goes_on = true;
    if (t_looking || !runtime::armed_here()) return 0;
    t_looking = true;
    loader::if_memory_allows([&] { goes_on = reinterpret_cast<bool (*)()>(pointer)(); });
    t_looking = false;
    return goes_on ? 0 : -1;
  };
  if (g_installed && python_api().is_initialized() != 0)
    python_api().add_pending_call(run, reinterpret_cast<void*>(work));
}

}  // namespace ncclguard::health
