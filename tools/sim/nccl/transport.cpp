#include "nccl/transport.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <memory>

#include "nccl/errors.h"

namespace sim::nccl {
namespace {

constexpr int kPollMs = 10;
constexpr int kNoSocket = -1;

struct Greeting {
  int rank;
  int channel;
};

int checked(int result, const char* call) {
  if (result < 0) fail(ncclSystemError, "Call to %s failed : %s", call, std::strerror(errno));
  return result;
}

int new_socket() { return checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"); }

// Calls bind or connect with the rank's address.
int at_address(int (*call)(int, const sockaddr*, socklen_t), int socket, uint64_t id, int rank) {
  sockaddr_un address{AF_UNIX};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "simulated-nccl-%" PRIx64 "-%d", id, rank);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

void stop_if(const Cancelled& cancelled) {
  if (cancelled()) throw ncclInternalError;
}

[[noreturn]] void peer_gone() { fail(ncclRemoteError, "socketProgress: Connection closed by remote peer localhost"); }

bool complete(const Message& message) { return message.moved == sizeof(Envelope) + message.envelope.bytes; }

// Moves what the socket takes or has without waiting.
Outcome advance(int socket, Message& message) {
  while (!complete(message)) {
    const bool in_envelope = message.moved < sizeof(Envelope);
    auto* envelope = reinterpret_cast<char*>(message.outgoing ? &message.envelope : &message.received);
    char* next = in_envelope ? envelope + message.moved : message.data + (message.moved - sizeof(Envelope));
    const size_t left = sizeof(Envelope) + (in_envelope ? 0 : message.envelope.bytes) - message.moved;
    const ssize_t moved = message.outgoing ? send(socket, next, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                           : recv(socket, next, left, MSG_DONTWAIT);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (moved <= 0) return Outcome::kPeerGone;
    message.moved += moved;
    if (!message.outgoing && message.moved == sizeof(Envelope) && message.received != message.envelope) {
      return Outcome::kMismatched;
    }
  }
  return Outcome::kDelivered;
}

}  // namespace

void Transport::connect(uint64_t id, int rank, int size, const Cancelled& cancelled) {
  rank_ = rank;
  sockets_.assign(size, {kNoSocket, kNoSocket, kNoSocket});
  if (size == 1) return;
  int listener = new_socket();
  const std::unique_ptr<int, void (*)(int*)> closer(&listener, [](int* socket) { ::close(*socket); });
  checked(at_address(bind, listener, id, rank), "bind");
  checked(listen(listener, size * kChannels), "listen");
  for (int link = 0; link < rank * kChannels; ++link) {
    const Greeting greeting{rank, link % kChannels};
    const int socket = sockets_[link / kChannels][greeting.channel] = new_socket();
    for (; at_address(::connect, socket, id, link / kChannels) != 0; poll(nullptr, 0, kPollMs)) stop_if(cancelled);
    if (send(socket, &greeting, sizeof greeting, MSG_NOSIGNAL) != sizeof greeting) peer_gone();
  }
  for (int link = (rank + 1) * kChannels; link < size * kChannels; ++link) {
    for (pollfd waiting{listener, POLLIN}; poll(&waiting, 1, kPollMs) <= 0;) stop_if(cancelled);
    const int socket = checked(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept");
    Greeting greeting;
    if (TEMP_FAILURE_RETRY(recv(socket, &greeting, sizeof greeting, MSG_WAITALL)) != sizeof greeting) peer_gone();
    if (greeting.rank >= size) fail(ncclInvalidUsage, "Bootstrap Root : mismatch in rank count from procs");
    sockets_[greeting.rank][greeting.channel] = socket;
  }
}

void Transport::close() {
  for (const auto& channels : sockets_) {
    for (int socket : channels) {
      if (socket != kNoSocket) ::close(socket);
    }
  }
  sockets_.clear();
}

Outcome Transport::exchange(Channel channel, std::span<Message> messages, const Cancelled& cancelled) {
  for (std::vector<pollfd> blocked; !cancelled(); blocked.clear()) {
    for (Message& message : messages) {
      const pollfd wanted{sockets_[message.peer][channel], static_cast<short>(message.outgoing ? POLLOUT : POLLIN)};
      bool behind_another = false;
      for (const pollfd& other : blocked) behind_another |= other.fd == wanted.fd && other.events == wanted.events;
      if (behind_another) continue;
      if (Outcome outcome = advance(wanted.fd, message); outcome != Outcome::kDelivered) return outcome;
      if (!complete(message)) blocked.push_back(wanted);
    }
    if (blocked.empty()) return Outcome::kDelivered;
    poll(blocked.data(), blocked.size(), kPollMs);
  }
  return Outcome::kCancelled;
}

void Transport::gather_in_place(char* all, size_t bytes, const Cancelled& cancelled) {
  std::vector<Message> messages;
  for (int peer = 0; peer < static_cast<int>(sockets_.size()); ++peer) {
    if (peer == rank_) continue;
    messages.push_back({peer, true, {0, 0, bytes}, all + rank_ * bytes});
    messages.push_back({peer, false, {0, 0, bytes}, all + peer * bytes});
  }
  const Outcome outcome = exchange(kHostChannel, messages, cancelled);
  stop_if(cancelled);
  if (outcome != Outcome::kDelivered) peer_gone();
}

}  // namespace sim::nccl
