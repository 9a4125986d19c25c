#include "salvage/salvage.h"

#include <atomic>

#include "crash/grace.h"
#include "incident/incident.h"
#include "loader/heap.h"
#include "loader/no_cancellation.h"
#include "options/options.h"
#include "progress/lifetime.h"
#include "publish/announce.h"
#include "runtime/arming.h"
#include "safe/system.h"
#include "safe/writer.h"
#include "salvage/failure.h"
#include "salvage/queued_work.h"
#include "salvage/sharing.h"
#include "salvage/state.h"
#include "salvage/transfer.h"

namespace ncclguard::salvage {
namespace {

constexpr int kMostFailuresPrinted = 5;
constexpr size_t kLongestPrinted = 480;

struct Texts {
  std::string error;
  std::string state;
};

thread_local const char* t_error = "";

void refuse_after_hardware_error() {
  const std::string error = hardware_error();
  if (!error.empty())
    throw Failure{Scope::kAnyMemory, error + ", so its memory cannot be trusted; insist to copy it anyway"};
}

void say_state_once() {
  static std::atomic_flag said;
  if ((incident::sticky_error_seen() || is_stuck_in_collective()) && !said.test_and_set())
    publish::print_line(state_in_words().substr(0, kLongestPrinted));
}

void copy(char* host, uint64_t address, uint64_t bytes, bool insist) {
  if (!enabled()) throw Failure{Scope::kAnyMemory, "salvage was not enabled; enable it before the error"};
  if (bytes != 0 && host == nullptr) throw Failure{Scope::kThisMemory, "the host's address is null"};
  if (!runtime::armed()) {
    if (bytes == 0) return;
    throw Failure{Scope::kAnyMemory, "this process has no GPU memory; a forked child cannot read its parent's"};
  }
  const crash::SalvageUnderWay under_way;
  const QueuedWork work(insist);
  if (!insist) {
    refuse_after_hardware_error();
    if (bytes != 0) work.check_not_an_output(address, bytes);
  }
  if (bytes == 0) return;
  say_state_once();
  transfer(host, address, bytes);
  if (insist) return;
  work.check_has_not_moved();
  refuse_after_hardware_error();
}

void note_failure(Failure& failure) {
  static std::atomic<int> printed{0};
  std::string& error = progress::for_thread<Texts>().error;
  error = std::move(failure.cause);
  t_error = error.c_str();
  if (options::disabled() || printed++ >= kMostFailuresPrinted) return;
  safe::Buffer<1024> words;
  words << "cannot salvage: " << safe::Printable{error, kLongestPrinted};
  runtime::armed() ? publish::print_line(words.view()) : options::warn(words.view());
}

template <class Step>
int attempt(Step step) {
  int error = errno;
  int result = -1;
  try {
    const loader::NoCancellation no_cancellation;
    if (options::disabled()) throw Failure{Scope::kAnyMemory, "the shim is disabled by NCCLGUARD_DISABLE"};
    step();
    t_error = "";
    result = 0;
  } catch (Failure& failure) {
    note_failure(failure);
    error = static_cast<int>(failure.scope);
  } catch (const std::bad_alloc&) {
    t_error = "the host is out of memory";
    error = static_cast<int>(Scope::kAnyMemory);
  }
  errno = error;
  return result;
}

}  // namespace

int try_to_enable() { return attempt(enable); }

int try_to_copy(void* host, const void* device, size_t bytes, bool insist) {
  return attempt([&] { copy(static_cast<char*>(host), reinterpret_cast<uint64_t>(device), bytes, insist); });
}

const char* last_error() { return t_error; }

const char* state() {
  const safe::KeepErrno keep_errno;
  const loader::NoCancellation no_cancellation;
  std::string& text = progress::for_thread<Texts>().state;
  return !options::disabled() && loader::if_memory_allows([&] { text = state_as_json(); }) ? text.c_str() : nullptr;
}

}  // namespace ncclguard::salvage
