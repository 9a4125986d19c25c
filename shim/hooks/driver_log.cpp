#include "hooks/driver_log.h"

#include "hooks/gate.h"
#include "loader/driver.h"
#include "loader/lookup.h"
#include "options/masking.h"
#include "progress/cuda_errors.h"
#include "runtime/arming.h"
#include "safe/files.h"
#include "safe/sanitizers.h"
#include "safe/system.h"
#include "safe/writer.h"

namespace ncclguard::hooks {
namespace {

bool is_own_thread() {
  char name[16]{};
  options::read_thread_name(name);
  return safe::field_text(name).starts_with("ncclguard-");
}

// The driver calls it on the thread of the failing call: first with its reasons, and then with "Returning CODE (NAME)
// from CALL". Seen with driver 580.
void on_message(void* /*data*/, int /*level*/, const char* characters, size_t length) {
  constexpr std::string_view kReturning = "Returning ";
  constexpr std::string_view kFrom = " from ";
  if (!runtime::armed() || progress::t_in_nccl) return;
  const safe::KeepErrno keep_errno;
  const safe::HiddenFromSanitizers hidden;
  const std::string_view message(characters, length);
  const size_t from = message.rfind(kFrom);
  if (!message.starts_with(kReturning) || from == std::string_view::npos) {
    if (message.find("to get more information") == std::string_view::npos) progress::note_reason(message);
    return;
  }
  const auto code = static_cast<int>(safe::leading_number(message.substr(kReturning.size())).value_or(0));
  // A hook records its own call, and knows which calls are the shim's.
  const bool is_hooked = t_in_cuda && code != CUDA_ERROR_INVALID_CONTEXT;
  if (!t_in_cuda && !is_own_thread())
    progress::record_cuda_error(message.substr(from + kFrom.size()), code, nullptr, false);
  if (!is_hooked) progress::note_reason("");
}

}  // namespace

void listen_to_driver() {
  using Register = CUresult (*)(decltype(&on_message), void*, void**);
  void* handle = nullptr;
  if (void* function = loader::symbol(loader::driver().library, "cuLogsRegisterCallback"))
    reinterpret_cast<Register>(function)(on_message, nullptr, &handle);
}

}  // namespace ncclguard::hooks
