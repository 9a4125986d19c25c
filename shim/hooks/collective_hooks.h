// Collectives, sends, receives and groups.
#pragma once

#include "hooks/nccl_call.h"

namespace ncclguard::hooks {

// `input` and `output` are the call's own arguments, which strict mode may point at a staging buffer.
int communicate(Call& call, const comm::Request& request, const void** input, void** output);

inline int all_reduce(Call& call, const void*& input, void*& output, size_t count, int type, int reduction,
                      ncclComm_t comm, CUstream stream, const comm::CollectiveConfig* config = nullptr) {
  return communicate(call,
                     {format::Operation::kAllReduce, input, output, count, type, reduction, -1, comm, stream, config},
                     &input, &output);
}

inline int reduce_scatter(Call& call, const void*& input, void*& output, size_t count, int type, int reduction,
                          ncclComm_t comm, CUstream stream, const comm::CollectiveConfig* config = nullptr) {
  return communicate(
      call, {format::Operation::kReduceScatter, input, output, count, type, reduction, -1, comm, stream, config},
      &input, &output);
}

inline int reduce(Call& call, const void*& input, void*& output, size_t count, int type, int reduction, int root,
                  ncclComm_t comm, CUstream stream, const comm::CollectiveConfig* config = nullptr) {
  return communicate(call,
                     {format::Operation::kReduce, input, output, count, type, reduction, root, comm, stream, config},
                     &input, &output);
}

template <format::Operation Kind>
int rooted(Call& call, const void*& input, void*& output, size_t count, int type, int root, ncclComm_t comm,
           CUstream stream, const comm::CollectiveConfig* config = nullptr) {
  return communicate(call, {Kind, input, output, count, type, format::kNoReduction, root, comm, stream, config}, &input,
                     &output);
}

template <format::Operation Kind>
int unrooted(Call& call, const void*& input, void*& output, size_t count, int type, ncclComm_t comm, CUstream stream,
             const comm::CollectiveConfig* config = nullptr) {
  return rooted<Kind>(call, input, output, count, type, -1, comm, stream, config);
}

inline int broadcast_in_place(Call& call, void*& buffer, size_t count, int type, int root, ncclComm_t comm,
                              CUstream stream) {
  const void* input = buffer;
  return rooted<format::Operation::kBroadcast>(call, input, buffer, count, type, root, comm, stream);
}

inline int send(Call& call, const void*& input, size_t count, int type, int peer, ncclComm_t comm, CUstream stream) {
  void* none = nullptr;
  return rooted<format::Operation::kSend>(call, input, none, count, type, peer, comm, stream);
}

inline int receive(Call& call, void*& output, size_t count, int type, int peer, ncclComm_t comm, CUstream stream) {
  const void* none = nullptr;
  return rooted<format::Operation::kRecv>(call, none, output, count, type, peer, comm, stream);
}

inline int put_signal(Call& call, const void*& input, size_t count, int type, int peer, const void* /*window*/,
                      size_t /*offset*/, int /*signal*/, int /*context*/, unsigned /*flags*/, ncclComm_t comm,
                      CUstream stream) {
  void* none = nullptr;
  return rooted<format::Operation::kPutSignal>(call, input, none, count, type, peer, comm, stream);
}

inline int signal_peer(Call& call, int peer, int /*signal*/, int /*context*/, unsigned /*flags*/, ncclComm_t comm,
                       CUstream stream) {
  return communicate(call,
                     {.operation = format::Operation::kSignal, .peer = peer, .communicator = comm, .stream = stream},
                     nullptr, nullptr);
}

inline int wait_for_signals(Call& call, int /*count*/, const void* /*signals*/, ncclComm_t comm, CUstream stream) {
  return communicate(call, {.operation = format::Operation::kWaitSignal, .communicator = comm, .stream = stream},
                     nullptr, nullptr);
}

int start_group(Call& call);
int end_group(Call& call);
int simulate_group(Call& call, const void* estimate);

}  // namespace ncclguard::hooks
