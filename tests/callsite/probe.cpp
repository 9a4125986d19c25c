// Records launches that launch nothing. print-sites shows where they came from.
#include <pthread.h>

#include <thread>

#include "callsite/callsite.h"
#include "callsite/other_threads.h"
#include "health/autopsy.h"
#include "journal/journal.h"
#include "runtime/housekeeping.h"
#include "safe/system.h"
#include "startup/startup.h"

using namespace ncclguard;

namespace {

void record(std::string_view name, format::Site site) {
  format::Launch launch{.name = journal::intern(name), .site = site};
  journal::append(launch);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// It stands for the shim and the runtime together, so it has a name by which the reader knows the runtime.
[[gnu::noinline]] void __cudaProbeLaunch(const char* name, uint64_t sample_key) {
  if (startup::arm()) record(name, callsite::here(sample_key));
  asm volatile("");  // no tail call
}

// Launches from a new thread of that name while the caller waits, as PyTorch's autograd engine does.
void probe_launch_on_thread(const char* thread_name, const char* name) {
  std::thread([&] {
    pthread_setname_np(pthread_self(), thread_name);
    __cudaProbeLaunch(name, 0);
  }).join();
}

// Records each other thread as a launch named "TID WAIT".
void probe_threads() {
  if (!startup::arm()) return;
  callsite::prepare_thread_views();
  std::thread([] {
    for (const callsite::ThreadView& view : callsite::view_threads(callsite::Threads::kAll, SIZE_MAX)) {
      record(std::to_string(view.tid) + " " + view.wait, view.site);
    }
  }).join();
}

void probe_autopsy(void* libcuda) { health::prepare_autopsy(libcuda); }
void probe_before_death() { runtime::run_before_death(); }

// Nanoseconds for each site.
double probe_cost(uint64_t rounds) {
  if (!startup::arm()) return 0;
  const uint64_t start = safe::now();
  for (uint64_t round = 0; round < rounds; ++round) callsite::here(1);
  return static_cast<double>(safe::now() - start) / static_cast<double>(rounds);
}
}
#pragma GCC visibility pop
