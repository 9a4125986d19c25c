// A program that times out on its collectives by itself, and aborts. The last rank never makes the second one.
#include <stdexcept>
#include <thread>

#include "collectives.cuh"

namespace {

constexpr size_t kCount = 1024;
constexpr int kPolls = 30;
constexpr useconds_t kPollPause = 100 * kMillisecond;

bool is_last(const Member& me) { return me.rank == me.ranks - 1; }

void reduce(const Member& me, float* values) {
  CHECK(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
}

// The last rank comes back from this only once the test opens its gate.
cudaEvent_t start_waiting(Member& me) {
  float* values = me.new_buffer(kCount);
  reduce(me, values);
  me.finish();
  if (is_last(me)) gate("late");
  reduce(me, values);
  cudaEvent_t done = nullptr;
  CHECK(cudaEventCreate(&done));
  CHECK(cudaEventRecord(done, me.stream));
  if (is_last(me)) await_file("never");
  return done;
}

void time_out(cudaEvent_t event) {
  for (int poll = 0; poll < kPolls && cudaEventQuery(event) == cudaErrorNotReady; ++poll) usleep(kPollPause);
}

// It takes its time over the abort, as one that writes a dump does.
void on_a_thread(Member& me) {
  std::thread([event = start_waiting(me)] {
    time_out(event);
    usleep(kPolls * kPollPause);
    std::abort();
  }).join();
}

void after_clean_up(Member& me) {
  std::thread([&me, event = start_waiting(me)] {
    time_out(event);
    CHECK(ncclCommAbort(me.communicator));
    cudaEventSynchronize(event);
    std::abort();
  }).join();
}

void after_a_dump_and_clean_up(Member& me) {
  std::thread([&me, event = start_waiting(me)] {
    time_out(event);
    usleep(kPolls * kPollPause);
    CHECK(ncclCommAbort(me.communicator));
    usleep(kPolls * kPollPause);
    std::abort();
  }).join();
}

void on_the_main_thread(Member& me) {
  start_waiting(me);
  for (int poll = 0; poll < kPolls && cudaStreamQuery(me.stream) == cudaErrorNotReady; ++poll) usleep(kPollPause);
  std::abort();
}

// The rest crash for reasons of their own, while a peer happens to be late.
void crash_after_one_query(Member& me) {
  cudaEventQuery(start_waiting(me));
  usleep(kPolls * kPollPause);
  std::abort();  // [one query]
}

void crash_long_after_polling(Member& me) {
  time_out(start_waiting(me));
  usleep(kPolls * kPollPause);
  std::abort();  // [long after]
}

void crash_once_the_work_is_done(Member& me) {
  std::thread([event = start_waiting(me)] {
    time_out(event);
    touch("late");
    while (cudaEventQuery(event) == cudaErrorNotReady) usleep(kPollPause);
    std::abort();  // [done]
  }).join();
}

void crash_after_the_job_went_on(Member& me) {
  std::thread([event = start_waiting(me)] {
    time_out(event);
    touch("late");
    usleep(kPolls * kPollPause);
    std::abort();  // [went on]
  }).join();
}

// As a caching allocator does.
void crash_while_working_between_queries(Member& me) {
  auto* scratch = allocate<float>(1);
  refill<<<1, 1, 0, me.side>>>(scratch, 1, 0);
  cudaEvent_t event = start_waiting(me);
  for (int poll = 0; poll < kPolls; ++poll) {
    refill<<<1, 1, 0, me.side>>>(scratch, 1, 0);
    usleep(kPollPause);
    cudaEventQuery(event);
  }
  std::abort();  // [working]
}

void crash_over_a_bad_index(Member& me) {
  time_out(start_waiting(me));
  throw std::out_of_range("no such batch");  // [bad index]
}

void crash_after_a_refused_query(Member& me) {
  std::thread([event = start_waiting(me)] {
    time_out(event);
    cudaEventQuery(nullptr);  // [refused]
    std::abort();
  }).join();
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios(argc, argv,
                       {{"on_a_thread", on_a_thread},
                        {"after_clean_up", after_clean_up},
                        {"after_a_dump_and_clean_up", after_a_dump_and_clean_up},
                        {"on_the_main_thread", on_the_main_thread},
                        {"crash_after_one_query", crash_after_one_query},
                        {"crash_long_after_polling", crash_long_after_polling},
                        {"crash_once_the_work_is_done", crash_once_the_work_is_done},
                        {"crash_after_the_job_went_on", crash_after_the_job_went_on},
                        {"crash_while_working_between_queries", crash_while_working_between_queries},
                        {"crash_over_a_bad_index", crash_over_a_bad_index},
                        {"crash_after_a_refused_query", crash_after_a_refused_query}});
}
