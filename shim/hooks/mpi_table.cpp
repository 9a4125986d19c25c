// MPI spins while it waits, so nothing outside a thread can see where it stands. These hooks only note that.
#include "callsite/callsite.h"
#include "hooks/wrapper.h"
#include "progress/blocking_call.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

template <size_t>
using Word = uintptr_t;

template <size_t... kIndex>
auto takes_words(std::index_sequence<kIndex...>) -> int (*)(Word<kIndex>...);

int wait_for_peers(Call& call, auto...) {
  if (!incident::armed() || !safe::is_main_thread()) return call();
  const progress::BlockingCall inside(call.text(), callsite::here(call.text()));
  return call();
}

constexpr int kMpiMissing = 1;  // any but MPI_SUCCESS

}  // namespace

#define HOOK(name, arguments)                                                                             \
  NCCLGUARD_DEFINE_HOOK(hook_##name, #name, #name, "libmpi", kMpiMissing, kAlways, false, wait_for_peers, \
                        decltype(takes_words(std::make_index_sequence<arguments>())))
#include "hooks/mpi.def"

}  // namespace ncclguard::hooks
