// Local sockets between every two ranks of a communicator. They have abstract names, so they leave no file behind,
// and a peer's death shows as their end.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace sim::nccl {

enum Channel { kCollectiveChannel, kPointToPointChannel, kHostChannel, kChannels };
using Cancelled = std::function<bool()>;

// Sender and receiver must agree on all of this. Like NCCL, it says nothing of types or reductions.
struct Envelope {
  uint64_t pattern;
  uint64_t sequence;
  uint64_t bytes;
  bool operator==(const Envelope&) const = default;
};

struct Message {
  int peer;
  bool outgoing;
  Envelope envelope;
  char* data;
  size_t moved = 0;  // of the envelope, then of the data
  Envelope received = {};
};

enum class Outcome { kDelivered, kCancelled, kMismatched, kPeerGone };

class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  ~Transport() { close(); }

  // Returns once every rank has arrived.
  void connect(uint64_t id, int rank, int size, const Cancelled& cancelled);
  void close();
  // Moves all the messages side by side; those with one peer and direction go in order.
  Outcome exchange(Channel channel, std::span<Message> messages, const Cancelled& cancelled);
  // Every rank's value, in rank order. On the host, for set-up.
  template <class T>
  std::vector<T> gather(const T& own, const Cancelled& cancelled) {
    std::vector<T> all(sockets_.size(), own);
    gather_in_place(reinterpret_cast<char*>(all.data()), sizeof(T), cancelled);
    return all;
  }

 private:
  void gather_in_place(char* all, size_t bytes, const Cancelled& cancelled);

  int rank_ = 0;
  std::vector<std::array<int, kChannels>> sockets_;
};

}  // namespace sim::nccl
