// What glibc 2.28 lacks, or has by another name. Signal-safe.
#pragma once

#include <sys/syscall.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#ifndef SYS_close_range
#define SYS_close_range 436  // on every architecture
#endif

#if !__GLIBC_PREREQ(2, 32)
extern "C" const char* const sys_sigabbrev[NSIG];
#endif

namespace ncclguard::safe {

// Each is null for a number that has no text. Later releases keep the tables for binaries that were built with them.
#if __GLIBC_PREREQ(2, 32)
inline const char* error_text(int number) { return strerrordesc_np(number); }
inline const char* signal_abbreviation(int number) { return sigabbrev_np(number); }
#else
inline const char* error_text(int number) { return number >= 0 && number < _sys_nerr ? _sys_errlist[number] : nullptr; }
inline const char* signal_abbreviation(int number) {
  return number >= 0 && number < NSIG ? sys_sigabbrev[number] : nullptr;
}
#endif

}  // namespace ncclguard::safe
