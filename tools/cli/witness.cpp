#include "cli/witness.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <utility>

#include "cli/verb.h"

namespace ncclguard::cli {
namespace {

constexpr const char* kName = "signal-witness";
constexpr int kRoundMilliseconds = 100;
constexpr int kAnswered = 0;  // every other message is a signal's number

// `pkill -f` must find a witness if and only if it finds the command.
void take_name(const std::vector<std::string>& command) {
  prctl(PR_SET_NAME, kName);
  std::ifstream words("/proc/self/cmdline");
  const auto room = static_cast<size_t>(std::distance(std::istreambuf_iterator<char>(words), {}));
  if (room > 0)
    std::strncpy(program_invocation_name, fmt::format("{} {}", kName, fmt::join(command, " ")).c_str(), room - 1);
}

void tell(int socket, int message) { send(socket, &message, sizeof message, MSG_NOSIGNAL); }

[[noreturn]] void testify(int socket, const std::function<void()>& each_round) {
  sigset_t all;
  sigfillset(&all);
  const int signals = signalfd(-1, &all, SFD_NONBLOCK);
  for (;;) {
    pollfd sources[] = {{socket, POLLIN}, {signals, POLLIN}};
    poll(sources, std::size(sources), each_round ? kRoundMilliseconds : -1);
    int question = 0;
    const bool asked = recv(socket, &question, sizeof question, MSG_DONTWAIT) > 0;
    for (signalfd_siginfo signal{}; read(signals, &signal, sizeof signal) > 0;) {
      const bool from_parent = signal.ssi_pid != 0 && signal.ssi_pid == static_cast<uint32_t>(getppid());
      if (!from_parent) tell(socket, static_cast<int>(signal.ssi_signo));
    }
    if (asked) tell(socket, kAnswered);
    if (each_round) each_round();
  }
}

}  // namespace

pid_t fork_dependent() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw Refusal(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::raise(SIGKILL);
  return 0;
}

Witness::Witness(Group group, const std::vector<std::string>& command, const std::function<void()>& each_round) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
    throw Refusal(fmt::format("cannot make a socket: {}", std::strerror(errno)));
  pid_ = fork_dependent();
  if (pid_ == 0) {
    take_name(command);
    testify(ends[1], each_round);
  }
  close(ends[1]);
  socket_ = ends[0];
  if (group == Group::kOwn) setpgid(pid_, pid_);
  ask();
}

Witness::~Witness() {
  if (socket_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
}

std::vector<int> Witness::ask() {
  std::vector<int> seen;
  tell(socket_, kAnswered);
  while (socket_ >= 0) {
    pollfd answer{socket_, POLLIN};
    int message = 0;
    if (poll(&answer, 1, kRoundMilliseconds) <= 0) {
      kill(pid_, SIGCONT);  // it cannot block SIGSTOP
    } else if (recv(socket_, &message, sizeof message, 0) <= 0) {
      close(std::exchange(socket_, -1));
    } else if (message == kAnswered) {
      break;
    } else {
      seen.push_back(message);
    }
  }
  return seen;
}

}  // namespace ncclguard::cli
