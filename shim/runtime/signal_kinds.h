// The kinds of signal that the shim tells apart. Signal-safe.
#pragma once

#include <algorithm>
#include <array>
#include <csignal>

namespace ncclguard::runtime {

inline constexpr std::array kCrashSignals{SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
inline bool is_crash(int signal) { return std::count(kCrashSignals.begin(), kCrashSignals.end(), signal) != 0; }

// The usual signals with which a user or a scheduler ends a job. The shim stands in for their default action too.
inline bool is_termination_request(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT || signal == SIGUSR1 ||
         signal == SIGUSR2 || signal == SIGXCPU;
}

// Those, and any other that a scheduler can be told to send. The shim sees the others only if the program catches them.
inline bool is_external_signal(int signal) {
  return is_termination_request(signal) || signal == SIGALRM || signal == SIGURG || signal == SIGPWR ||
         signal >= SIGRTMIN;
}

}  // namespace ncclguard::runtime
