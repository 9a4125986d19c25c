// Arming in a healthy process: the one part of this folder that is outside the crash path.
#include <pthread.h>
#include <sys/mman.h>

#include <csignal>

#include "incident/arming.h"
#include "incident/housekeeping.h"
#include "incident/incident.h"
#include "incident/mirror.h"
#include "incident/pruner.h"
#include "incident/publisher.h"
#include "journal/storage.h"
#include "options/options.h"

namespace ncclguard::incident {
namespace {

constexpr size_t kSignalStackBytes = 256 << 10;

struct Question {
  journal::Place place{};
  journal::Probe answer;
  std::atomic<uint32_t> answered{0};
};
constinit Question g_questions[journal::kPlaces];

pthread_key_t g_signal_stack;
bool g_has_key = false;

void answer(void* pointer) {
  Question& question = *static_cast<Question*>(pointer);
  question.answer = journal::probe(question.place);
  question.answered = 1;
  safe::wake_all(question.answered);
}

// A file system that has stopped answering takes only the probing thread with it.
journal::Probe probe_on_thread(journal::Place place) {
  Question& question = g_questions[static_cast<size_t>(place)];
  question.place = place;
  if (!safe::start_thread("ncclguard-probe", answer, &question)) answer(&question);
  const uint64_t deadline = safe::deadline_in(journal::kProbePatience);
  while (question.answered == 0 && safe::time_until(deadline) != 0) {
    safe::wait_on(question.answered, 0, safe::time_until(deadline));
  }
  return question.answered != 0 ? question.answer : journal::Probe{};
}

void free_signal_stack(void* memory) {
  stack_t current{};
  const stack_t none{.ss_flags = SS_DISABLE};
  if (sigaltstack(nullptr, &current) != 0 || (current.ss_sp == memory && sigaltstack(&none, nullptr) != 0)) return;
  munmap(memory, kSignalStackBytes);
}

void give_signal_stack() {
  const safe::KeepErrno keep_errno;
  stack_t current{};
  if (!g_has_key || sigaltstack(nullptr, &current) != 0 || (current.ss_flags & SS_DISABLE) == 0) return;
  void* memory =
      mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return;
  const stack_t stack{.ss_sp = memory, .ss_size = kSignalStackBytes};
  if (sigaltstack(&stack, nullptr) != 0 || pthread_setspecific(g_signal_stack, memory) != 0) free_signal_stack(memory);
}

void start_threads() {
  g_has_key = pthread_key_create(&g_signal_stack, free_signal_stack) == 0;
  if (!housekeeper().start("ncclguard-house")) options::warn("cannot start a thread; stalls will not be noticed");
  start_publisher();
  start_mirror();
  start_pruner();
}

}  // namespace

void start_process() {
  static std::atomic<bool> started{false};
  if (started.exchange(true)) return;
  note_start();
  pthread_atfork(nullptr, nullptr, note_fork);
}

bool arm_thread() {
  if (!arming_decided()) {
    start_process();
    if (!arm_with([] { journal::open_storage(probe_on_thread, true); }, start_threads)) return false;
  }
  t_seen = true;
  if (armed()) give_signal_stack();
  return armed();
}

}  // namespace ncclguard::incident
