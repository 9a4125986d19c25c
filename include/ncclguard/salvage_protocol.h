// What the shim and its salvage helper say to each other. The helper's standard input is a socket for packets.
//
// The helper first sends a Reply with its staging memory, a file of kSlots * kSlotBytes. It then answers each Request
// with a Reply. Sharing handles travel only here, and the GPU's bytes only through the staging memory.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <cstring>

namespace ncclguard::salvage {

inline constexpr size_t kSlots = 16;
inline constexpr size_t kSlotBytes = size_t{4} << 20;

enum class Verb : uint32_t {
  kOpenIpc,     // each of these three replaces the memory that is open
  kOpenFile,    // the file comes with the packet
  kOpenFabric,  //
  kCopy,        // from the open memory into a slot
  kClose,
};

struct Request {
  Verb verb;
  uint32_t slot;
  uint64_t offset;
  uint64_t bytes;  // to copy, or of the memory to open
  char handle[64];
};

struct Reply {
  int32_t code;     // a CUresult; -1 for another failure
  char cause[252];  // ends with a NUL
};

union FileControl {
  cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
};

// `file` is -1 for none.
template <class Packet>
bool send_packet(int socket, Packet packet, int file) {
  iovec data{&packet, sizeof packet};
  FileControl control{.bytes = {}};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (file >= 0) {
    control.header = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof packet;
}

// Waits for nothing.
template <class Packet>
bool receive_packet(int socket, Packet& packet, int& file) {
  iovec data{&packet, sizeof packet};
  FileControl control{.bytes = {}};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  const bool received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) == sizeof packet;
  file = -1;
  if (control.header.cmsg_type == SCM_RIGHTS) std::memcpy(&file, CMSG_DATA(&control.header), sizeof file);
  return received;
}

}  // namespace ncclguard::salvage
