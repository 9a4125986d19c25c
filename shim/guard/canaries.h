// The kernels that go before and behind a group's operations on one stream.
#pragma once

#include <span>
#include <vector>

#include "guard/member.h"
#include "progress/submission.h"

namespace ncclguard::guard {

class Canaries {
 public:
  explicit Canaries(progress::Target target) : target_(std::move(target)) {}

  // The only step that needs the heap.
  void add(Member& member) {
    members_.push_back(&member);
    probed_.reserve(members_.capacity());
  }

  // `group` is every operation that NCCL launches together, on any stream. `leads` says that NCCL will launch its
  // kernel on this stream, rather than make it wait for another.
  void open(std::span<const Member> group, bool leads);
  // False where an output could not be copied out of its staging buffer.
  [[nodiscard]] bool close();

  [[nodiscard]] const progress::Target& target() const { return target_; }
  [[nodiscard]] const std::vector<Member*>& members() const { return members_; }

 private:
  [[nodiscard]] format::Skip obstacle(const Member& member) const;
  [[nodiscard]] bool as_dependents() const;
  void plan(Member& member, std::span<const Member> group);
  void sweep(const Member& member, const Span& buffer, Chunks Sweeps::*digests, NanRule nan);
  void enqueue(const progress::OwnLaunch& kernel, void* arguments);
  void launch(const ProbeKernels& kernels);
  template <unsigned Most>
  void launch(CUfunction kernel);
  void give_up(format::Skip reason);

  progress::Target target_;
  bool leads_ = false;
  bool failed_ = false;
  GuardContext* guard_context_ = nullptr;
  std::vector<Member*> members_;
  std::vector<Member*> probed_;
};

}  // namespace ncclguard::guard
