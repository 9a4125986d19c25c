#include "health/exceptions.h"

#include <mutex>
#include <utility>

#include "callsite/other_threads.h"
#include "health/compiled_code.h"
#include "health/python_hooks.h"
#include "incident/incident.h"
#include "incident/lookup.h"
#include "loader/heap.h"
#include "safe/racy.h"

namespace ncclguard::health {
namespace {

namespace python = callsite::python;
using format::Exception;
using format::IncidentKind;
using format::Nanos;

constexpr Nanos kQuiet = 2 * safe::kSecond;  // for this long without work, a suspect is worth a record
constexpr Nanos kPrintToExit = 60 * safe::kSecond;
constexpr size_t kLongestText = 2000;
constexpr int kMostQuietRecords = 256;  // a server may log errors for weeks, and launches need the room

struct Suspect {
  std::vector<python::Raised> chain;
  uint32_t flags = 0;
  Nanos time = 0;
  uint64_t work = 0;
  bool was_printed = false;
  Exception* record = nullptr;
};

// What the main thread was handling at the last look, and since when.
struct Handled {
  uintptr_t exception = 0;
  Nanos time = 0;
  uint64_t work = 0;
};

std::mutex g_mutex;  // guards all below
Suspect* g_suspect = nullptr;
Handled g_handled;
int g_quiet_records = 0;

uint64_t work_now() {
  return safe::racy([] { return format::work_count(journal::coverage()); });
}

bool has(uint32_t flag) { return g_suspect != nullptr && (g_suspect->flags & flag) != 0; }

void set_flags(uint32_t add, uint32_t remove = 0) {
  g_suspect->flags = (g_suspect->flags | add) & ~remove;
  if (Exception* record = g_suspect->record) safe::store(record->flags, (record->flags | add) & ~remove);
}

void write_record() {
  if (g_suspect->record != nullptr) return;
  const auto keep = has(format::kFatal) ? journal::store_text : journal::intern;
  Exception record{};
  for (auto raised = g_suspect->chain.rbegin(); raised != g_suspect->chain.rend(); ++raised) {
    const bool is_first = &*raised == &g_suspect->chain.front();
    record = {
        .time = g_suspect->time,
        .type = keep(raised->type, kLongestText),
        .message = keep(raised->message, kLongestText),
        .site = python::intern_stack(raised->stack, 0),
        .flags = is_first ? g_suspect->flags : format::kInChain | (raised->only_context ? format::kOnlyContext : 0),
        .cause = record.seq};
    if (incident::is_in_peer_call(record.site)) record.flags |= format::kFromPeerCall;
    journal::append(record);
  }
  g_suspect->record = journal::find<Exception>(record.seq);
}

void convict() {
  if (has(format::kFatal)) return;
  set_flags(format::kFatal);
  write_record();
  // After these it only passes on what has been reported, or what the process was asked for.
  if (incident::sticky_error_seen() || incident::has_open(IncidentKind::kNcclError) ||
      incident::has_open(IncidentKind::kException) || safe::load(journal::process().asked_to_end) != 0) {
    return incident::revise_state_record();
  }
  const Exception& record = *g_suspect->record;
  incident::raise(
      {.kind = IncidentKind::kException, .call = record.type, .message = record.message, .site = record.site});
}

void drop_suspect() {
  if (g_suspect != nullptr) set_flags(format::kOutlived);
  delete std::exchange(g_suspect, nullptr);
}

void acquit() {
  drop_suspect();
  incident::mark_recovered(IncidentKind::kException);
}

void suspect(std::vector<python::Raised> chain, uint32_t flags, Nanos time) {
  if (chain.empty()) return;
  auto* fresh = new Suspect{std::move(chain), flags, time, work_now(), flags != format::kBeingHandled};
  drop_suspect();
  g_suspect = fresh;
}

bool is_suspect(uintptr_t exception) { return g_suspect != nullptr && g_suspect->chain.front().address == exception; }

void forget_if_outlived() {
  if (g_suspect != nullptr && !has(format::kUncaught) && format::went_on(g_suspect->work, work_now())) acquit();
}

// A program may do all its work inside an `except` block, so only one without work counts.
void look_at_main_thread(Nanos least_age) {
  const python::Thread main = callsite::python_main_thread();
  if (main.state == 0 || has(format::kUncaught | format::kLedToExit)) return;
  const python::Runtime& runtime = *python::g_runtime;
  const uintptr_t exception = python::handled_exception<python::ForeignMemory>(runtime.layout, main.state);
  if (exception != g_handled.exception) g_handled = {exception, safe::now(), work_now()};
  if (has(format::kBeingHandled) && !is_suspect(exception)) {
    set_flags(0, format::kBeingHandled);
    if (!g_suspect->was_printed) acquit();
  }
  if (exception == 0 || safe::now() - g_handled.time < least_age || format::went_on(g_handled.work, work_now())) return;
  if (is_suspect(exception)) return set_flags(format::kBeingHandled);
  suspect(python::read_chain(runtime, exception), format::kBeingHandled, g_handled.time);
}

bool is_tearing_down() {
  const format::Thread* main = incident::find_by(&format::Thread::tid, journal::process().pid);
  const std::string_view call = journal::text(main != nullptr ? safe::load(main->call) : 0);
  bool found = call == "ncclCommDestroy" || call == "ncclCommFinalize" || call == "MPI_Finalize";
  incident::visit_frames(callsite::main_thread_site(), [&](const format::Frame& frame) {
    found = found || journal::text(frame.function) == "destroy_process_group";
    return !found;
  });
  return found;
}

void on_tick() {
  forget_if_outlived();
  look_at_main_thread(kQuiet);
  const Nanos age = g_suspect != nullptr ? safe::now() - g_suspect->time : 0;
  if (age < kQuiet || has(format::kFatal)) return;
  const bool hangs = has(format::kBeingHandled) && age >= options::get().stall_ns;
  if (hangs || has(format::kLedToExit) || (age < kPrintToExit && is_tearing_down())) return convict();
  if (g_suspect->record == nullptr && callsite::has_spare_room() && g_quiet_records++ < kMostQuietRecords)
    write_record();
}

void on_exit() {
  forget_if_outlived();
  look_at_main_thread(0);  // Python still runs only if the program called os._exit
  if (g_suspect == nullptr || has(format::kUncaught)) return;
  const bool is_recent =
      has(format::kFatal | format::kLedToExit | format::kBeingHandled) || safe::now() - g_suspect->time < kPrintToExit;
  if (!is_recent) return acquit();
  if (safe::load(journal::process().status) != 0) return convict();
  // It still says why a rank left early.
  set_flags(0, format::kFatal);
  write_record();
  incident::mark_recovered(IncidentKind::kException);
}

template <void (*kStep)()>
void locked() {
  const std::lock_guard lock(g_mutex);
  loader::if_memory_allows(kStep);
}

void map_after_fault(const format::Incident& incident) {
  if (incident.kind == IncidentKind::kFault) run_in_python([] { return map_compiled_code({}); });
}

}  // namespace

void watch_exceptions() {
  incident::on_tick(locked<on_tick>);
  incident::on_exit(locked<on_exit>);
  incident::before_report(map_after_fault);
}

void note_exception(std::vector<python::Raised> chain, uint32_t flags) {
  const std::lock_guard lock(g_mutex);
  forget_if_outlived();
  // What goes wrong in the clean-up is not why the process ends.
  if (has(format::kUncaught) || (flags == 0 && has(format::kLedToExit | format::kFatal))) return;
  const bool is_known = is_suspect(chain.front().address) && has(format::kBeingHandled);
  suspect(std::move(chain), flags, is_known ? g_suspect->time : safe::now());
  if (flags == format::kUncaught) convict();
  if (flags == format::kLedToExit) write_record();
}

}  // namespace ncclguard::health
