#include "health/exceptions.h"

#include <mutex>
#include <utility>

#include "callsite/other_threads.h"
#include "health/clean_up.h"
#include "health/compiled_code.h"
#include "health/python_hooks.h"
#include "incident/incident.h"
#include "incident/lookup.h"
#include "loader/heap.h"
#include "publish/state_record.h"
#include "runtime/housekeeping.h"
#include "safe/racy.h"

namespace ncclguard::health {
namespace {

namespace python = callsite::python;
using format::Exception;
using format::IncidentKind;
using format::Nanos;

constexpr Nanos kQuiet = 2 * safe::kSecond;  // for this long without work, a suspect is worth a record
constexpr Nanos kPrintToExit = safe::kSecond;
constexpr Nanos kLongestCleanUp = 60 * safe::kSecond;
constexpr size_t kLongestText = 2000;
constexpr int kMostQuietRecords = 256;  // a server may log errors for weeks, and launches need the room

struct Suspect {
  std::vector<python::Raised> chain;
  uint32_t flags = 0;
  Nanos time = 0;
  uint64_t work = 0;
  bool was_printed = false;
  bool ended_the_work = false;  // it was caught outside the code that last gave the GPU work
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
Nanos age() { return g_suspect != nullptr ? safe::now() - g_suspect->time : 0; }

void set_flags(uint32_t add, uint32_t remove = 0) {
  g_suspect->flags = (g_suspect->flags | add) & ~remove;
  if (Exception* record = g_suspect->record) safe::store(record->flags, (record->flags | add) & ~remove);
}

void write_record() {
  const bool is_fatal = has(format::kFatal);
  if (g_suspect->record != nullptr) return;
  if (!is_fatal && (g_quiet_records++ >= kMostQuietRecords || !callsite::has_spare_room())) return;
  const auto keep = is_fatal ? journal::store_text : journal::intern;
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
    return publish::revise_state_record();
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

void suspect(Suspect fresh) {
  if (fresh.chain.empty()) return;
  fresh.work = work_now();
  auto* kept = new Suspect(std::move(fresh));
  drop_suspect();
  g_suspect = kept;
}

bool is_suspect(uintptr_t exception) { return g_suspect != nullptr && g_suspect->chain.front().address == exception; }

void forget_if_outlived() {
  if (g_suspect != nullptr && !has(format::kUncaught) && format::went_on(g_suspect->work, work_now())) acquit();
}

// Outermost first.
std::vector<python::SourcePosition> positions_of(format::Site site) {
  std::vector<python::SourcePosition> stack;
  incident::visit_frames(site, [&](const format::Frame& frame) {
    stack.push_back({std::string(journal::text(frame.file)), std::string(journal::text(frame.function)),
                     static_cast<uint32_t>(frame.position)});
    return true;
  });
  std::ranges::reverse(stack);
  return stack;
}

bool ended_the_work(const python::Raised& raised) {
  const format::Site site = safe::racy([] {
    const auto* launch = incident::newest_where<format::Launch>([](const format::Launch& it) { return it.site != 0; });
    return launch != nullptr ? launch->site : 0;
  });
  return !raised.stack.empty() && std::ranges::count(positions_of(site), raised.stack.front()) != 0;
}

// A program may do all its work inside an `except` block, so only one without work counts.
void look_at_main_thread(Nanos least_age) {
  const python::Thread main = callsite::python_main_thread();
  if (main.state == 0 || has(format::kUncaught)) return;
  const python::Runtime& runtime = *python::g_runtime;
  const uintptr_t exception = python::handled_exception<python::ForeignMemory>(runtime, main.state);
  if (exception != g_handled.exception) g_handled = {exception, safe::now(), work_now()};
  if (has(format::kLedToExit)) return;
  if (has(format::kBeingHandled) && !is_suspect(exception)) {
    set_flags(0, format::kBeingHandled | format::kPropagating);
    if (!g_suspect->was_printed) acquit();
  }
  if (exception == 0 || safe::now() - g_handled.time < least_age || format::went_on(g_handled.work, work_now())) return;
  if (!is_suspect(exception))
    suspect({.chain = python::read_chain<python::ForeignMemory>(runtime, exception), .time = g_handled.time});
  if (!is_suspect(exception) || has(format::kBeingHandled)) return;
  const bool propagates = is_clean_up_for(g_suspect->chain.front(), positions_of(callsite::main_thread_site()));
  set_flags(format::kBeingHandled | (propagates ? format::kPropagating : 0));
}

// The main thread destroys its communicators, or has left the program and waits for threads or exit handlers.
bool is_ending() {
  const format::Thread* main = incident::find_by(&format::Thread::tid, journal::process().pid);
  const std::string_view call = journal::text(main != nullptr ? safe::load(main->call) : 0);
  const std::vector<python::SourcePosition> stack = positions_of(callsite::main_thread_site());
  const auto is_in = [&](std::string_view name) {
    return std::ranges::count(stack, name, &python::SourcePosition::function) != 0;
  };
  return call == "ncclCommDestroy" || call == "ncclCommFinalize" || is_in("destroy_process_group") ||
         !is_in("<module>") || is_in("_exit_function");
}

// If not, and it is not ending either, the program has caught its SystemExit.
bool is_handling_an_exit() {
  return g_handled.exception != 0 &&
         python::read_chain<python::ForeignMemory>(*python::g_runtime, g_handled.exception).empty();
}

// A program prints many exceptions that it can do without, such as that of an optional import.
bool may_end_the_program() {
  if (has(format::kFatal | format::kLedToExit | format::kPropagating)) return true;
  if (g_suspect->ended_the_work) return age() < kLongestCleanUp;
  const std::string& type = g_suspect->chain.front().type;
  return age() < kPrintToExit && type != "ImportError" && type != "ModuleNotFoundError";
}

void on_tick() {
  forget_if_outlived();
  look_at_main_thread(kQuiet);
  if (age() < kQuiet || has(format::kFatal)) return;
  if (may_end_the_program() && is_ending()) return convict();
  if (has(format::kLedToExit) && !is_handling_an_exit()) return acquit();
  if (has(format::kPropagating | format::kLedToExit) && age() >= options::get().stall_ns) return convict();
  write_record();
}

// The job's log may be all that is left of a clean-up that hung until the job was cancelled.
void on_termination() {
  if (has(format::kPropagating) && age() >= 2 * kQuiet) convict();
}

void on_exit() {
  forget_if_outlived();
  look_at_main_thread(0);  // Python still runs only if the program called os._exit
  if (g_suspect == nullptr) return;
  // Only with its end does the record show whether the process ended over a signal.
  if (safe::load(journal::process().signaled) != 0) publish::revise_state_record();
  if (has(format::kUncaught)) return;
  if (!has(format::kBeingHandled) && !may_end_the_program()) return acquit();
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
  runtime::on_tick(locked<on_tick>);
  runtime::on_termination(locked<on_termination>);
  runtime::on_exit(locked<on_exit>);
  runtime::before_report(map_after_fault);
}

void note_exception(std::vector<python::Raised> chain, uint32_t flags) {
  const bool is_serious = ended_the_work(chain.front());
  const std::lock_guard lock(g_mutex);
  forget_if_outlived();
  // What goes wrong in the clean-up, or beside it, is not why the process ends.
  const bool ends = (flags & (format::kUncaught | format::kLedToExit)) != 0;
  const bool has_a_better = g_suspect != nullptr && may_end_the_program() &&
                            (has(format::kLedToExit | format::kFatal) ||
                             (!is_serious && (g_suspect->ended_the_work || !safe::is_main_thread())));
  if (has(format::kUncaught) || (!ends && has_a_better)) return;
  const bool is_known = is_suspect(chain.front().address) && has(format::kBeingHandled);
  suspect({.chain = std::move(chain),
           .flags = flags,
           .time = is_known ? g_suspect->time : safe::now(),
           .was_printed = true,
           .ended_the_work = is_serious});
  if (flags == format::kUncaught) convict();
  if (flags != 0) write_record();
}

}  // namespace ncclguard::health
