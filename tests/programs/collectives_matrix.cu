// Runs each operation at each placement and size, and prints a digest of every buffer afterwards.
// The argument is the size in bytes of the largest buffer.
#include "collectives.cuh"

namespace {

struct Call {
  const float* in;
  float* out;
  size_t count;
  int root;
  const Member& me;
};

// Which buffers hold `count` elements for every rank.
enum class Wide { kNeither, kInput, kOutput, kBoth };

struct Operation {
  const char* name;
  Wide wide;
  bool works_in_place;
  ncclResult_t (*call)(const Call&);
};

template <auto kFunction>
ncclResult_t moving(const Call& c) {
  return kFunction(c.in, c.out, c.count, ncclFloat, c.me.communicator, c.me.stream);
}

template <auto kFunction>
ncclResult_t rooted(const Call& c) {
  return kFunction(c.in, c.out, c.count, ncclFloat, c.root, c.me.communicator, c.me.stream);
}

template <auto kFunction>
ncclResult_t summing(const Call& c) {
  return kFunction(c.in, c.out, c.count, ncclFloat, ncclSum, c.me.communicator, c.me.stream);
}

ncclResult_t reduce(const Call& c) {
  return ncclReduce(c.in, c.out, c.count, ncclFloat, ncclSum, c.root, c.me.communicator, c.me.stream);
}

ncclResult_t pass_round_the_ring(const Call& c) {
  const Member& me = c.me;
  CHECK(ncclGroupStart());
  CHECK(ncclSend(c.in, c.count, ncclFloat, (me.rank + 1) % me.ranks, me.communicator, me.stream));
  CHECK(ncclRecv(c.out, c.count, ncclFloat, (me.rank + me.ranks - 1) % me.ranks, me.communicator, me.stream));
  return ncclGroupEnd();
}

const Operation kOperations[] = {
    {"all_reduce", Wide::kNeither, true, summing<ncclAllReduce>},
    {"broadcast", Wide::kNeither, true, rooted<ncclBroadcast>},
    {"reduce", Wide::kNeither, true, reduce},
    {"all_gather", Wide::kOutput, true, moving<ncclAllGather>},
    {"reduce_scatter", Wide::kInput, true, summing<ncclReduceScatter>},
    {"send_recv", Wide::kNeither, false, pass_round_the_ring},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3)
    {"all_to_all", Wide::kBoth, false, moving<ncclAlltoAll>},
    {"gather", Wide::kOutput, true, rooted<ncclGather>},
    {"scatter", Wide::kInput, true, rooted<ncclScatter>},
#endif
};

void run_case(Member& me, const Operation& operation, size_t count, bool in_place) {
  const bool wide_input = operation.wide == Wide::kInput || operation.wide == Wide::kBoth;
  const bool wide_output = operation.wide == Wide::kOutput || operation.wide == Wide::kBoth;
  const size_t inputs = wide_input ? count * me.ranks : count;
  const size_t outputs = wide_output ? count * me.ranks : count;
  const std::string label = std::string(operation.name) + " of " + std::to_string(count);
  const int root = me.ranks - 1;

  if (in_place) {
    const size_t whole = std::max(inputs, outputs);
    float* buffer = me.new_buffer(whole);
    float* own_part = buffer + me.rank * count;
    CHECK(operation.call({wide_output ? own_part : buffer, wide_input ? own_part : buffer, count, root, me}));
    me.print_digest(label + " in place", buffer, whole);
    CHECK(cudaFree(buffer));
  } else {
    float* input = me.new_buffer(inputs);
    float* output = me.new_buffer(outputs);
    CHECK(operation.call({input, output, count, root, me}));
    me.print_digest(label + " input", input, inputs);
    me.print_digest(label + " output", output, outputs);
    CHECK(cudaFree(input));
    CHECK(cudaFree(output));
  }
}

}  // namespace

int main(int argc, char** argv) {
  constexpr size_t kOdd = 12'345;
  if (argc != 2) fail(argv[0], "give the largest size in bytes");
  const size_t largest = std::strtoull(argv[1], nullptr, 10) / sizeof(float);
  Member me;
  for (const Operation& operation : kOperations) {
    const size_t most = operation.wide == Wide::kNeither ? largest : largest / me.ranks;
    for (const size_t count : {size_t{0}, size_t{1}, kOdd, most}) {
      run_case(me, operation, count, false);
      if (operation.works_in_place) run_case(me, operation, count, true);
    }
  }
  CHECK(ncclCommDestroy(me.communicator));
}
