#include "symbols/native_owners.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <set>

#include "symbols/files.h"
#include "symbols/names.h"

namespace ncclguard::symbols {
namespace {

using sites::contains;
using sites::Owner;

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return text.starts_with(prefix); });
}

// "cudaMalloc" for the prefix "cuda", but not "cudart" or "cuda_step".
bool is_api_name(std::string_view name, std::string_view prefix) {
  return name.size() > prefix.size() && name.starts_with(prefix) &&
         std::isupper(static_cast<unsigned char>(name[prefix.size()])) != 0;
}

bool is_launch_stub(std::string_view function) { return contains(function, "__device_stub_"); }

// Statically linked copies count too. A function of the job's that is merely named like theirs has a line of its own.
bool is_cuda_or_nccl(const SourceFrame& frame) {
  if (starts_with_any(base_name(frame.module), {"libcuda.", "libcudart", "libnccl."})) return true;
  const std::string name = plain_name(frame.function);
  if (is_launch_stub(name) || starts_with_any(name, {"__cuda", "libcudart_static_"})) return true;
  const bool has_own_line = frame.line != 0 && !base_name(frame.file).starts_with("cuda_runtime");
  return !has_own_line && (is_api_name(name, "cuda") || is_api_name(name, "nccl") || is_api_name(name, "pnccl"));
}

std::string_view last_word(std::string_view name) { return name.substr(name.rfind(':') + 1); }

// nvcc gives each kernel a host function of the same name, which makes the launch.
bool is_kernel(const dossier::Process& process, const std::string& function, bool calls_stub) {
  std::set<format::Text> kernels;
  for (const format::Launch& launch : process.history().launches) kernels.insert(launch.name);
  for (const format::GraphNode& node : process.history().graph_nodes) kernels.insert(node.name);
  for (const format::Stream& stream : process.streams) kernels.insert(stream.held.name);
  for (const format::CudaError& error : process.cuda_errors) kernels.insert(error.kernel);
  const std::string whole = demangle(function);
  const std::string plain = plain_name(function);
  const std::string_view word = last_word(plain);
  return std::any_of(kernels.begin(), kernels.end(), [&](format::Text text) {
    const std::string_view kernel = process.text(text);
    if (!contains(kernel, word)) return false;
    // Debug information may hold only the bare name, and the types of lambdas differ between host and device.
    if (!function.starts_with("_Z")) return last_word(plain_name(kernel)) == word;
    return calls_stub || contains(whole, "__nv_") ? plain_name(kernel) == plain : demangle(kernel) == whole;
  });
}

Owner owner_of(const SourceFrame& frame) {
  const std::string_view library = base_name(frame.module);
  if (frame.function == "_start" ||
      starts_with_any(library, {"libncclguard", "libc.", "libc-", "libpthread", "libstdc++", "libgcc_s", "ld-",
                                "linux-vdso", "libpython3", "python3"})) {
    return Owner::kPlumbing;
  }
  if (starts_with_any(library, {"libtorch", "libc10", "libcublas", "libcudnn", "libcufft", "libcusparse", "libcusolver",
                                "libcurand"}) ||
      starts_with_any(plain_name(frame.function), {"std::", "__gnu_cxx::", "thrust::", "cub::"}) ||
      frame.file.starts_with("/usr/include/") || contains(frame.file, "/include/c++/")) {
    return Owner::kFramework;
  }
  const bool installed = !sites::within_packages(frame.module).empty() ||
                         starts_with_any(frame.module, {"/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"});
  return installed ? Owner::kPackage : Owner::kJob;
}

}  // namespace

void assign_native_owners(const dossier::Process& process, std::span<SourceFrame> frames) {
  size_t beneath = 0;  // the frames up to the outermost call into CUDA or NCCL; the shim's lie around main() too
  for (size_t at = 0; at < frames.size(); ++at) {
    if (is_cuda_or_nccl(frames[at])) beneath = at + 1;
  }
  if (beneath > 0 && beneath < frames.size() &&
      is_kernel(process, frames[beneath].function, is_launch_stub(plain_name(frames[beneath - 1].function)))) {
    ++beneath;
  }
  for (size_t at = 0; at < frames.size(); ++at)
    frames[at].owner = at < beneath ? Owner::kPlumbing : owner_of(frames[at]);
}

}  // namespace ncclguard::symbols
