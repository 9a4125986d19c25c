// Ways of calling NCCL in which a call's return says little about its work. Each prints what it computed.
#include <thread>

#include "cases.cuh"

namespace {

constexpr size_t kCount = 3000;

ncclResult_t all_reduce(const Member& me, float* values, cudaStream_t stream, ncclRedOp_t reduction = ncclSum) {
  return ncclAllReduce(values, values, kCount, ncclFloat, reduction, me.communicator, stream);
}

void bcast(Member& me) {
  float* values = me.new_buffer(kCount);
  CHECK(ncclBcast(values, kCount, ncclFloat, 0, me.communicator, me.stream));
  me.print_digest("bcast", values, kCount);
}

void nested_group(Member& me) {
  float* values = me.new_buffer(3 * kCount);
  CHECK(ncclGroupStart());
  CHECK(all_reduce(me, values, me.stream));
  CHECK(ncclGroupStart());
  CHECK(all_reduce(me, values + kCount, me.side));
  CHECK(ncclGroupEnd());
  CHECK(all_reduce(me, values + 2 * kCount, me.stream));
  CHECK(ncclGroupEnd());
  me.print_digest("nested", values, 3 * kCount);
}

// The input is written after the call and before the group's end. With several ranks the collective sees the new
// values; with one it has already been given the old. Both are correct.
void write_inside_group(Member& me) {
  float* input = me.new_buffer(kCount);
  float* output = me.new_buffer(kCount);
  CHECK(ncclGroupStart());
  CHECK(ncclAllReduce(input, output, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
  refill<<<1, kThreads, 0, me.stream>>>(input, kCount, 1);
  CHECK(ncclGroupEnd());
  me.print_digest("written inside the group", output, kCount);
}

// Only rank 0 opens these groups, which launch nothing.
void groups_without_work(Member& me) {
  float* values = me.new_buffer(kCount);
  if (me.rank == 0) {
    CHECK(ncclGroupStart());
    CHECK(ncclGroupEnd());
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    CHECK(ncclGroupStart());
    CHECK(all_reduce(me, values, me.stream));
    CHECK(ncclGroupSimulateEnd(&estimate));
  }
  CHECK(all_reduce(me, values, me.stream, ncclMax));
  me.print_digest("after groups without work", values, kCount);
}

void failed_group(Member& me) {
  float* values = me.new_buffer(kCount);
  if (me.rank == 0) {
    CHECK(ncclGroupStart());
    CHECK(all_reduce(me, values, me.stream));
    SHOW(ncclBcast(values, kCount, ncclFloat, me.ranks, me.communicator, me.stream));
    SHOW(ncclGroupEnd());
  }
  CHECK(all_reduce(me, values, me.stream, ncclMax));
  me.print_digest("after a failed group", values, kCount);
  std::printf("last error: %s\n", ncclGetLastError(me.communicator));
}

void await_ready(ncclComm_t communicator, ncclResult_t state) {
  for (; state == ncclInProgress; usleep(kMillisecond)) CHECK(ncclCommGetAsyncError(communicator, &state));
  CHECK(state);
}

template <bool kLastRankIsLate>
void non_blocking(Member& me) {
  ncclUniqueId id{};
  if (me.rank == 0) CHECK(ncclGetUniqueId(&id));
  share_id(id, "non-blocking-id");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t communicator = nullptr;
  const ncclResult_t started = ncclCommInitRankConfig(&communicator, me.ranks, id, me.rank, &config);
  await_ready(communicator, started);
  float* values = me.new_buffer(kCount);
  for (const bool late : {false, kLastRankIsLate}) {
    if (late && me.rank == me.ranks - 1) gate("late");
    await_ready(communicator, ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, communicator, me.stream));
  }
  me.print_digest("non-blocking", values, kCount);
  std::printf("last error: %s\n", ncclGetLastError(communicator));
  await_ready(communicator, ncclCommFinalize(communicator));
  CHECK(ncclCommDestroy(communicator));
}

// The update changes both the buffer and the kernel's arguments.
void replay_and_update(Member& me) {
  constexpr int kReplays = 50;
  float* buffers[] = {me.new_buffer(kCount), me.new_buffer(kCount)};
  const auto graph_on = [&](float* values) {
    return capture(me.stream, cudaStreamCaptureModeGlobal, [&] {
      write_pattern<<<1, kThreads, 0, me.stream>>>(values, kCount, me.rank + (values == buffers[1]));
      CHECK(all_reduce(me, values, me.stream));
    });
  };
  cudaGraphExec_t executable = instantiate(graph_on(buffers[0]));
  replay(executable, me.stream, kReplays);
  cudaGraph_t changed = graph_on(buffers[1]);
  cudaGraphExecUpdateResultInfo outcome;
  SHOW(cudaGraphExecUpdate(executable, changed, &outcome));
  CHECK(cudaGraphDestroy(changed));
  me.print_digest("before the update", buffers[0], kCount);
  CHECK(cudaFree(buffers[0]));
  replay(executable, me.stream, kReplays);
  me.print_digest("after the update", buffers[1], kCount);
  CHECK(cudaGraphExecDestroy(executable));
}

void registered_buffers(Member& me) {
  void* memory = nullptr;
  void* registration = nullptr;
  ncclWindow_t window = nullptr;
  CHECK(ncclMemAlloc(&memory, kCount * sizeof(float)));
  auto* values = static_cast<float*>(memory);
  write_pattern<<<1, kThreads, 0, me.stream>>>(values, kCount, me.rank);
  CHECK(ncclCommRegister(me.communicator, values, kCount * sizeof(float), &registration));
  CHECK(all_reduce(me, values, me.stream));
  me.finish();
  CHECK(ncclCommDeregister(me.communicator, registration));
  CHECK(ncclCommWindowRegister(me.communicator, values, kCount * sizeof(float), &window, NCCL_WIN_COLL_SYMMETRIC));
  CHECK(all_reduce(me, values, me.stream));
  me.print_digest("registered", values, kCount);
  CHECK(ncclCommWindowDeregister(me.communicator, window));
  CHECK(ncclMemFree(memory));
}

// Collectives that only move bytes may be given different types.
void same_bytes_in_other_types(Member& me) {
  float* values = me.new_buffer(kCount * me.ranks);
  const size_t count = me.rank == 0 ? kCount : kCount * sizeof(float);
  const ncclDataType_t type = me.rank == 0 ? ncclFloat : ncclUint8;
  CHECK(ncclBcast(values, count, type, 0, me.communicator, me.stream));
  CHECK(ncclAllGather(values + me.rank * kCount, values, count, type, me.communicator, me.stream));
  me.print_digest("bytes", values, kCount * me.ranks);
}

void other_reduction(Member& me) {
  CHECK(all_reduce(me, me.new_buffer(kCount), me.stream, me.rank == 1 ? ncclMax : ncclSum));
}

void other_root(Member& me) {
  CHECK(ncclBcast(me.new_buffer(1), 1, ncclFloat, me.rank == 1 ? 1 : 0, me.communicator, me.stream));
  me.finish();
  meet("sent");
}

// Rank 0 asks for more of the shim while its collective still waits for the peer, which in turn waits for rank 0.
void more_work_while_waiting(Member& me) {
  float* values = me.new_buffer(kCount);
  float* output = me.new_buffer(kCount);
  int* counter = new_counter();
  if (me.rank != 0) await_file("asked");
  CHECK(all_reduce(me, values, me.stream));
  CHECK(ncclAllReduce(values, output, kCount, ncclFloat, ncclMax, me.communicator, me.stream));
  cudaGraphExec_t executable = instantiate(
      capture(me.side, cudaStreamCaptureModeThreadLocal, [&] { increment<<<1, 1, 0, me.side>>>(counter); }));
  replay(executable, me.side, 1);
  if (me.rank == 0) touch("asked");
  me.print_digest("waited", output, kCount);
}

// For a simulated all-reduce that never returns.
void abort_from_another_thread(Member& me) {
  float* values = me.new_buffer(kCount);
  std::thread([&] { all_reduce(me, values, me.stream); }).detach();
  gate("blocked");
  SHOW(ncclCommAbort(me.communicator));
  std::exit(EXIT_SUCCESS);
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios(argc, argv,
                       {{"bcast", bcast},
                        {"nested_group", nested_group},
                        {"write_inside_group", write_inside_group},
                        {"groups_without_work", groups_without_work},
                        {"failed_group", failed_group},
                        {"non_blocking", non_blocking<false>},
                        {"non_blocking_late", non_blocking<true>},
                        {"replay_and_update", replay_and_update},
                        {"registered_buffers", registered_buffers},
                        {"same_bytes", same_bytes_in_other_types},
                        {"other_reduction", other_reduction},
                        {"other_root", other_root},
                        {"more_work_while_waiting", more_work_while_waiting},
                        {"abort_from_another_thread", abort_from_another_thread}});
}
