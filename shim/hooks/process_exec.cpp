// The exec family. Unhooked, a program that replaces itself would read as one that was killed.
#include <unistd.h>

#include <cstdarg>

#include "crash/death.h"
#include "hooks/process_next.h"

namespace {

using ncclguard::hooks::Next;
using Arguments = char* const*;

constinit Next<int(const char*, Arguments)> g_execv("execv");
constinit Next<int(const char*, Arguments)> g_execvp("execvp");
constinit Next<int(const char*, Arguments, Arguments)> g_execve("execve");
constinit Next<int(const char*, Arguments, Arguments)> g_execvpe("execvpe");
constinit Next<int(int, Arguments, Arguments)> g_fexecve("fexecve");

[[gnu::constructor]] void start() { find_ahead(g_execv, g_execvp, g_execve, g_execvpe, g_fexecve); }

template <class Function, class... Values>
int replace_process(Next<Function>& next, Values... values) {
  ncclguard::crash::begin_exec();
  const int result = next.get()(values...);
  ncclguard::crash::undo_exec();
  return result;
}

// Gathers the arguments of execl and its kin on the stack: the caller may be a child of vfork.
template <class Exec>
int with_arguments(const char* first, va_list rest, Exec exec) {
  va_list after;
  va_copy(after, rest);
  size_t count = 1;
  for (const char* argument = first; argument != nullptr; argument = va_arg(after, const char*)) ++count;
  auto** arguments = static_cast<char**>(__builtin_alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t index = 1; index < count; ++index) arguments[index] = va_arg(rest, char*);
  const int result = exec(arguments, after);
  va_end(after);
  return result;
}

}  // namespace

NCCLGUARD_LIBC_HOOK int execv(const char* path, Arguments arguments) noexcept {
  return replace_process(g_execv, path, arguments);
}
NCCLGUARD_LIBC_HOOK int execvp(const char* file, Arguments arguments) noexcept {
  return replace_process(g_execvp, file, arguments);
}
NCCLGUARD_LIBC_HOOK int execve(const char* path, Arguments arguments, Arguments environment) noexcept {
  return replace_process(g_execve, path, arguments, environment);
}
NCCLGUARD_LIBC_HOOK int execvpe(const char* file, Arguments arguments, Arguments environment) noexcept {
  return replace_process(g_execvpe, file, arguments, environment);
}
NCCLGUARD_LIBC_HOOK int fexecve(int file, Arguments arguments, Arguments environment) noexcept {
  return replace_process(g_fexecve, file, arguments, environment);
}

#define NCCLGUARD_EXEC_LIST(name, call)                                                                         \
  NCCLGUARD_LIBC_HOOK int name(const char* path, const char* first, ...) noexcept {                             \
    va_list rest;                                                                                               \
    va_start(rest, first);                                                                                      \
    const int result =                                                                                          \
        with_arguments(first, rest, [&](Arguments arguments, [[maybe_unused]] va_list after) { return call; }); \
    va_end(rest);                                                                                               \
    return result;                                                                                              \
  }
NCCLGUARD_EXEC_LIST(execl, execv(path, arguments))
NCCLGUARD_EXEC_LIST(execlp, execvp(path, arguments))
NCCLGUARD_EXEC_LIST(execle, execve(path, arguments, va_arg(after, Arguments)))
