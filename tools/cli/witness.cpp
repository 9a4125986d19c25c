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

#include "cli/children.h"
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

[[noreturn]] void testify(int socket, const Witness::Duties& duties) {
  sigset_t all;
  sigfillset(&all);
  const int signals = signalfd(-1, &all, SFD_NONBLOCK);
  for (;;) {
    pollfd sources[] = {{socket, POLLIN}, {signals, POLLIN}};
    poll(sources, std::size(sources), duties.each_round ? kRoundMilliseconds : -1);
    int question = 0;
    const ssize_t asked = recv(socket, &question, sizeof question, MSG_DONTWAIT);
    if (asked == 0 || (asked < 0 && errno == ECONNRESET)) break;
    for (signalfd_siginfo signal{}; read(signals, &signal, sizeof signal) > 0;) {
      const bool from_parent = signal.ssi_pid != 0 && signal.ssi_pid == static_cast<uint32_t>(getppid());
      if (!from_parent) tell(socket, static_cast<int>(signal.ssi_signo));
    }
    if (asked > 0) tell(socket, kAnswered);
    if (duties.each_round) duties.each_round();
  }
  duties.if_parent_is_killed();
  _exit(0);
}

}  // namespace

Witness::Witness(Group group, const std::vector<std::string>& command, const Duties& duties) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    throw Refusal(fmt::format("cannot make a socket: {}", std::strerror(errno)));
  pid_ = fork_dependent(SIGCONT);
  if (pid_ == 0) {
    take_name(command);
    close(ends[0]);
    close_all_but({ends[1]});
    testify(ends[1], duties);
  }
  close(ends[1]);
  socket_ = ends[0];
  if (group == Group::kOwn) setpgid(pid_, pid_);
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
