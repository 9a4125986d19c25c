// What an NCCL kernel does. Inputs are sent straight from the user's buffer, and a rank's own share is read last, so
// a buffer that is written in flight gives mixed results as it does on a GPU.
#include "nccl/plan.h"

#include <algorithm>
#include <thread>

#include "common/elements.h"
#include "common/settings.h"

namespace sim::nccl {
namespace {

constexpr auto kHangPollPeriod = std::chrono::milliseconds(5);

struct Shape {
  bool from_root;
  bool to_root;
  bool scatters;  // each receiver gets its own part of the input
  bool reduces;   // else the senders' parts are laid end to end
};

Shape shape_of(Function function) {
  using enum Function;
  return {function == kBroadcast || function == kScatter, function == kReduce || function == kGather,
          function == kReduceScatter || function == kAlltoAll || function == kScatter,
          function == kAllReduce || function == kReduce || function == kReduceScatter};
}

template <class T>
void reduce(const Task& task, const std::vector<const char*>& parts) {
  using Value = Computed<T>;
  auto fold = [&](auto combine, size_t divisor = 1) {
    for (size_t index = 0; index < task.count; ++index) {
      auto element = [&](const char* part) -> Value { return Value(reinterpret_cast<const T*>(part)[index]); };
      Value result = element(parts.front());
      for (size_t rank = 1; rank < parts.size(); ++rank) result = combine(result, element(parts[rank]));
      static_cast<T*>(task.output)[index] = T(divisor == 1 ? result : result / static_cast<Value>(divisor));
    }
  };
  if (task.reduction == ncclProd) return fold(std::multiplies<Value>());
  if (task.reduction == ncclMax) return fold([](Value a, Value b) { return std::max(a, b); });
  if (task.reduction == ncclMin) return fold([](Value a, Value b) { return std::min(a, b); });
  fold(std::plus<Value>(), task.reduction == ncclAvg ? parts.size() : 1);
}

// Each rank scales its own input by its own factor, before it sends.
std::vector<char> premultiplied(const Task& task, size_t count) {
  std::vector<char> scaled(count * element_bytes(task.type));
  with_element(task.type, [&]<class T>(T) {
    const auto* input = static_cast<const T*>(task.input);
    const auto factor = static_cast<Computed<T>>(task.premultiplier.value_or(1));
    std::transform(input, input + count, reinterpret_cast<T*>(scaled.data()),
                   [=](T element) { return T(Computed<T>(element) * factor); });
  });
  return scaled;
}

class Kernel {
 public:
  Kernel(ncclComm& communicator, Execution& execution) : communicator_(communicator), execution_(execution) {}

  void run(const std::vector<Task>& tasks) {
    std::lock_guard lock(communicator_.running);
    if (const Injection* rule = injected(Trigger::kTransport, "")) {
      if (!rule->hang) report(static_cast<ncclResult_t>(rule->code), rule->text.c_str());
      return hang();
    }
    for (const Task& task : tasks) {
      if (!task.point_to_point() && !collective(task)) return;
    }
    point_to_point(tasks);
  }

 private:
  bool cancelled() { return communicator_.aborted || execution_.frozen(); }

  void hang() {
    while (!cancelled()) std::this_thread::sleep_for(kHangPollPeriod);
  }

  void report(ncclResult_t error, const char* warning) {
    warn("%s", warning);
    communicator_.state = error;
  }

  // Whatever goes wrong, the kernel waits until its communicator is aborted.
  bool exchange(Channel channel, std::vector<Message>& messages) {
    const Outcome outcome = communicator_.transport.exchange(channel, messages, [this] { return cancelled(); });
    if (outcome == Outcome::kPeerGone) {
      report(ncclRemoteError, "socketProgress: Connection closed by remote peer localhost");
    }
    if (outcome != Outcome::kDelivered) hang();
    return outcome == Outcome::kDelivered;
  }

  bool collective(const Task& task) {
    const Shape shape = shape_of(task.function);
    const int self = communicator_.rank, size = communicator_.size;
    const size_t bytes = task.count * element_bytes(task.type);
    auto sends = [&](int rank) { return !shape.from_root || rank == task.root; };
    auto receives = [&](int rank) { return !shape.to_root || rank == task.root; };
    auto accessible = [&] {
      return (!sends(self) || execution_.access(task.input, bytes * (shape.scatters ? size : 1), false)) &&
             (!receives(self) ||
              execution_.access(task.output, bytes * (shape.reduces || shape.from_root ? 1 : size), true));
    };
    if (cancelled() || !accessible()) return false;

    std::vector<char> scaled = premultiplied(task, task.premultiplier ? task.count * (shape.scatters ? size : 1) : 0);
    char* input = task.premultiplier ? scaled.data() : (char*)task.input;
    auto part_for = [&](int rank) { return input + (shape.scatters ? rank * bytes : 0); };
    const Envelope envelope{static_cast<uint64_t>(task.function), ++communicator_.collectives, bytes};
    const auto arrived = std::make_unique_for_overwrite<char[]>(receives(self) ? size * bytes : 0);
    std::vector<Message> messages;
    std::vector<const char*> parts;
    for (int peer = 0; peer < size; ++peer) {
      if (peer != self && sends(self) && receives(peer)) messages.push_back({peer, true, envelope, part_for(peer)});
      if (!sends(peer) || !receives(self)) continue;
      if (peer != self) messages.push_back({peer, false, envelope, &arrived[peer * bytes]});
      parts.push_back(&arrived[peer * bytes]);
    }
    if (!exchange(kCollectiveChannel, messages) || !accessible()) return false;
    if (!receives(self)) return true;
    if (sends(self)) std::memcpy(&arrived[self * bytes], part_for(self), bytes);
    if (shape.reduces) {
      with_element(task.type, [&]<class T>(T) { reduce<T>(task, parts); });
    } else {
      std::memcpy(task.output, parts.front(), parts.size() * bytes);
    }
    return true;
  }

  void point_to_point(const std::vector<Task>& tasks) {
    std::vector<Message> messages, to_self, from_self;
    for (const Task& task : tasks) {
      if (!task.point_to_point() || task.count == 0) continue;
      const bool outgoing = task.function == Function::kSend;
      const Message message{task.root,
                            outgoing,
                            {0, 0, task.count * element_bytes(task.type)},
                            (char*)(outgoing ? task.input : task.output)};
      if (!execution_.access(message.data, message.envelope.bytes, !message.outgoing)) return;
      (task.root != communicator_.rank ? messages : outgoing ? to_self : from_self).push_back(message);
    }
    if (to_self.size() != from_self.size()) return hang();
    for (size_t index = 0; index < to_self.size(); ++index) {
      if (to_self[index].envelope != from_self[index].envelope) return hang();
      std::memmove(from_self[index].data, to_self[index].data, to_self[index].envelope.bytes);
    }
    exchange(kPointToPointChannel, messages);
  }

  ncclComm& communicator_;
  Execution& execution_;
};

}  // namespace

void run_plan(const KernelArguments& arguments, Execution& execution) {
  Kernel(*arguments.plan->communicator, execution).run(arguments.plan->tasks);
  if (!arguments.plan->captured) delete arguments.plan;
}

}  // namespace sim::nccl
