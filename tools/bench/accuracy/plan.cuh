// A trial as plans.py writes it: one step of work, which is repeated until the planted fault fires.
#pragma once

#include <istream>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.cuh"

struct Operation {
  bool all_reduce = false;  // of what stream 0 has made so far, on a stream of its own
  unsigned stream = 0;
  unsigned kernel = 0;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned buffer = 0;
  Work work{};
};

struct Plan {
  unsigned streams = 1;
  unsigned steps = 1;
  bool dependent = false;
  bool graph = false;
  bool serves = false;    // it waits for each step before the one that faults, as a server waits for its token
  unsigned fault_us = 0;  // how long a fault at once may take to come
  bool stop = false;      // the process stops itself once all is submitted
  int crowded_cpu = -1;   // all its threads share this CPU with busy ones
  std::vector<Operation> step;

  unsigned all_reduces() const {
    unsigned count = 0;
    for (const Operation& operation : step) count += operation.all_reduce ? steps : 0;
    return count;
  }
};

inline Plan read_plan(std::istream& in) {
  Plan plan;
  in >> plan.streams >> plan.steps >> plan.dependent >> plan.graph >> plan.serves >> plan.fault_us >> plan.stop >>
      plan.crowded_cpu;
  for (std::string word; in >> word;) {
    Operation& operation = plan.step.emplace_back();
    Work& work = operation.work;
    operation.all_reduce = word == "all_reduce";
    if (operation.all_reduce) continue;
    int fault = 0;
    int moment = 0;
    in >> operation.stream >> operation.kernel >> operation.blocks >> operation.threads >> operation.buffer >>
        work.duration_ns >> work.weight_count >> fault >> moment >> work.fault_ns >> work.fault_block >>
        work.fault_thread >> work.fault_run;
    work.fault = static_cast<Fault>(fault);
    work.moment = static_cast<Moment>(moment);
    if (!in || operation.stream >= plan.streams) throw std::runtime_error("the plan has a bad line");
  }
  if (plan.step.empty()) throw std::runtime_error("the plan is empty");
  return plan;
}
