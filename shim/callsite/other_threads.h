// Where the process's other threads stand. None of them is signalled, stopped or trusted to stand still.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "callsite/python_stack.h"

namespace ncclguard::callsite {

struct ThreadView {
  uint32_t tid = 0;
  std::string name;
  std::string wait;          // "sleeping in futex"
  format::Site site = 0;     // its Python frames; else, if it is blocked in a system call, its native stack
  format::Site beneath = 0;  // the native stack of a Python main thread that is blocked so
};

enum class Threads { kMainAndPython, kAll };

// Loads what view_threads needs, which then never waits for the loader: a stalled thread may hold its lock.
void prepare_thread_views();

// Its state is 0 where it runs no Python, or no longer does.
python::Thread python_main_thread();
// Its Python frames, or 0.
format::Site main_thread_site();

// At most `limit`, the main thread first and then Python's. The caller's own thread is left out.
std::vector<ThreadView> view_threads(Threads which, size_t limit);

}  // namespace ncclguard::callsite
