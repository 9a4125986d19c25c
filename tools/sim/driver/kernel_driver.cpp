// The kernel driver's answers about a fault, and the calls with which the driver fetches them.
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "common/settings.h"
#include "driver/state.h"
#include "ncclguard/vendor/kernel_driver.h"

namespace sim {
namespace {

using ncclguard::vendor::Control;
using ncclguard::vendor::MmuFaults;
using ncclguard::vendor::SmErrors;

constexpr int kNoDevice = -1;  // without the shim, the real ioctl refuses it
constexpr uint32_t kClient = 0xc1d00001;
constexpr uint32_t kMultiprocessors = 132;
constexpr uint32_t kFaultingSm = 124;
constexpr uint32_t kInvalidArgument = 0x1f;
constexpr uint64_t kPageMask = ~uint64_t{0xfff};

// By object. The driver's lock is held throughout a fetch.
std::map<uint32_t, FaultRecord>& records() {
  static auto* all = new std::map<uint32_t, FaultRecord>;
  return *all;
}

bool is_mmu_fault(const FaultRecord& record) {
  return record.access.observed && record.code == CUDA_ERROR_ILLEGAL_ADDRESS;
}

void answer(const FaultRecord& record, SmErrors& reply) {
  reply.mmu_faulted = is_mmu_fault(record) ? 1 : 0;
  if (!record.access.observed || is_mmu_fault(record) || kFaultingSm - reply.first_sm >= reply.count) return;
  reply.sms[kFaultingSm - reply.first_sm] = {
      .warp_error = ncclguard::vendor::kWarpMisaligned, .address = record.access.address, .pc = record.pc};
}

void answer(const FaultRecord& record, MmuFaults& reply) {
  reply.count = is_mmu_fault(record) ? 1 : 0;
  reply.faults[0] = {record.access.address & kPageMask, 0, record.access.write ? 1U : 0U};
}

// A refused control still fills the reply, so that a caller who ignores the status is found out.
template <class Reply>
void serve(Control& control, const char* name) {
  const Injection* rule = injected(Trigger::kCall, name);
  if (control.client != kClient || !records().contains(control.object) || control.bytes < sizeof(Reply)) {
    control.status = kInvalidArgument;
    return;
  }
  answer(records()[control.object], *static_cast<Reply*>(control.parameters));
  control.status = rule ? rule->code : 0;
}

}  // namespace

void fetch_fault_record(const Context& context, const FaultRecord& record) {
  const auto object = static_cast<uint32_t>(context.id);
  records()[object] = record;
  for (uint32_t first = 0; first < kMultiprocessors; first += SmErrors::kMostSms) {
    SmErrors reply{.count = std::min(SmErrors::kMostSms, kMultiprocessors - first), .first_sm = first};
    const auto bytes = static_cast<uint32_t>(sizeof reply + setting("CUDASIM_LONGER_REPLY", 0));
    Control control{kClient, object, SmErrors::kCommand, 0, &reply, bytes};
    ioctl(kNoDevice, ncclguard::vendor::kControlRequest, &control);
  }
}

}  // namespace sim

// The shim sends controls here, since there is no device. Any but the two read-only ones ends the process.
extern "C" __attribute__((visibility("default"))) int ncclguard_simulated_ioctl(int /*device*/, unsigned long request,
                                                                                ...) {
  using namespace sim;
  va_list arguments;
  va_start(arguments, request);
  Control& control = *va_arg(arguments, Control*);
  va_end(arguments);
  if (control.command == SmErrors::kCommand) {
    serve<SmErrors>(control, "READ_ALL_SM_ERROR_STATES");
  } else if (control.command == MmuFaults::kCommand) {
    serve<MmuFaults>(control, "READ_MMU_FAULT_INFO");
  } else {
    std::fprintf(stderr, "simulated CUDA: the control %#x is not one of the read-only ones\n", control.command);
    std::abort();
  }
  return 0;
}
