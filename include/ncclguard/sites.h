// Which frame of a stack to show a person. The shim and the reader choose alike. Signal-safe.
#pragma once

#include <initializer_list>
#include <string_view>

namespace ncclguard::sites {

// Whose code a frame is. A stack's site is the innermost of its frames with the highest value.
enum class Owner {
  kPlumbing,   // the shim, CUDA, NCCL, launch stubs, the C library and script launchers: never a site
  kFramework,  // PyTorch, Triton, the code that they generate, and the standard library
  kEvaluated,  // source given to exec or `python -c`, as torch.compile's launchers and dataclasses' methods are
  kPackage,    // any other installed package or library
  kJob,
};

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// What follows the folder of installed packages in a path, or nothing where the path has none.
constexpr std::string_view within_packages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = path.rfind(folder); at != std::string_view::npos) return path.substr(at + folder.size());
  }
  return {};
}

// pip writes one of these, such as bin/vllm, for each command of a package.
constexpr bool is_script_launcher(std::string_view file) {
  const size_t slash = file.rfind('/');
  return slash != std::string_view::npos && file.substr(0, slash).ends_with("/bin") &&
         !contains(file.substr(slash), ".");
}

constexpr Owner python_owner(std::string_view file) {
  if (const std::string_view inside = within_packages(file); !inside.empty()) {
    return inside.starts_with("torch/") || inside.starts_with("triton/") ? Owner::kFramework : Owner::kPackage;
  }
  const bool standard =
      file.starts_with("<frozen ") || contains(file, "/lib/python3.") || contains(file, "/lib64/python3.");
  const bool generated =
      file.starts_with("<eval_with_key>") || contains(file, "/torchinductor_") || contains(file, "/inductor_cache/");
  if (standard || generated) return Owner::kFramework;
  if (file == "<string>") return Owner::kEvaluated;
  return is_script_launcher(file) ? Owner::kPlumbing : Owner::kJob;
}

}  // namespace ncclguard::sites
