#include "comm/request.h"

#include <array>

namespace ncclguard::comm {

using format::Operation;

uint8_t element_bytes(int datatype) {
  // int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16, two kinds of float8
  constexpr std::array<uint8_t, 12> kBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return static_cast<size_t>(datatype) < kBytes.size() ? kBytes[datatype] : 0;
}

Buffers buffers_of(const Request& request, int rank, int size) {
  const uint64_t element = element_bytes(request.datatype);
  // The bound keeps the products below from wrapping; no buffer comes near it.
  constexpr uint64_t kMaxElements = uint64_t{1} << 56;
  if (element == 0 || size <= 0 || request.count > kMaxElements / size) return {};

  const auto input = reinterpret_cast<uint64_t>(request.input);
  const auto output = reinterpret_cast<uint64_t>(request.output);
  const uint64_t part = request.count * element;
  const uint64_t whole = part * size;
  const uint64_t own_offset = part * rank;
  const bool root = rank == request.peer;
  const auto of = [&](uint64_t input_bytes, uint64_t output_bytes, bool in_place) {
    return Buffers{
        {input, input_bytes}, {output, output_bytes}, in_place && input_bytes != 0 && output_bytes != 0, true};
  };

  switch (request.operation) {
    case Operation::kAllReduce:
      return of(part, part, input == output);
    case Operation::kBroadcast:
      return of(root ? part : 0, part, input == output);
    case Operation::kReduce:
      return of(part, root ? part : 0, input == output);
    case Operation::kAllGather:
      return of(part, whole, input == output + own_offset);
    case Operation::kReduceScatter:
      return of(whole, part, output == input + own_offset);
    case Operation::kAllToAll:
      return of(whole, whole, size == 1 && input == output);
    case Operation::kGather:
      return of(part, root ? whole : 0, input == output + own_offset);
    case Operation::kScatter:
      return of(root ? whole : 0, part, output == input + own_offset);
    case Operation::kSend:
    case Operation::kPutSignal:
      return of(part, 0, false);
    case Operation::kRecv:
      return of(0, part, false);
    case Operation::kSignal:
    case Operation::kWaitSignal:
      break;
  }
  return of(0, 0, false);
}

bool involves_all_ranks(Operation operation) { return operation <= Operation::kScatter; }

bool shares_output(Operation operation) {
  return operation == Operation::kAllReduce || operation == Operation::kAllGather || operation == Operation::kBroadcast;
}

}  // namespace ncclguard::comm
