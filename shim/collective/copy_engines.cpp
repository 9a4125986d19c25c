#include "collective/copy_engines.h"

#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace ncclguard::collective {
namespace {

using format::Operation;

// NCCL_CTA_POLICY holds a digit, or names with "|" between them. NCCL also sets it from its configuration files.
bool environment_asks_for_zero() {
  const char* value = std::getenv("NCCL_CTA_POLICY");
  return value != nullptr && (value[0] == '0' + NCCL_CTA_POLICY_ZERO || strcasestr(value, "ZERO") != nullptr);
}

bool only_copies(Operation operation) {
  return operation == Operation::kAllGather || operation == Operation::kAllToAll || operation == Operation::kGather ||
         operation == Operation::kScatter;
}

int policy_of_call(const comm::Request& request, const comm::Communicator& communicator) {
  const comm::CollectiveConfig* config = request.config;
  const bool given = config != nullptr && config->size >= sizeof *config && config->cta_policy != NCCL_CONFIG_UNDEF_INT;
  return given ? config->cta_policy : communicator.cta_policy;
}

}  // namespace

// The configuration of an NCCL before 2.27 ends before that field.
int cta_policy_of(const ncclConfig_t* config, const comm::Communicator* parent) {
  if (config == nullptr) return parent != nullptr ? parent->cta_policy : NCCL_CTA_POLICY_DEFAULT;
  const bool given = config->size > offsetof(ncclConfig_t, CTAPolicy) && config->CTAPolicy != NCCL_CONFIG_UNDEF_INT;
  return given ? config->CTAPolicy : NCCL_CTA_POLICY_DEFAULT;
}

void window_registered(comm::Communicator& communicator) {
  communicator.zero_ctas_forced = environment_asks_for_zero();
  communicator.has_windows = true;
}

bool runs_on_copy_engines(const comm::Request& request, const comm::Buffers& buffers,
                          const comm::Communicator& communicator) {
  if (request.operation >= Operation::kPutSignal) return true;
  if (!communicator.has_windows || !only_copies(request.operation)) return false;
  if (!communicator.is_registered(buffers.input) && !communicator.is_registered(buffers.output)) return false;
  return (policy_of_call(request, communicator) & NCCL_CTA_POLICY_ZERO) != 0 || communicator.zero_ctas_forced;
}

}  // namespace ncclguard::collective
