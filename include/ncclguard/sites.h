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

constexpr bool is_standard_library(std::string_view file) {
  return within_packages(file).empty() &&
         (file.starts_with("<frozen ") || contains(file, "/lib/python3.") || contains(file, "/lib64/python3."));
}

// Wherever its cache lies, Inductor names a file by a hash, in a folder named by two of the hash's letters.
constexpr bool is_inductors(std::string_view file) {
  constexpr size_t kTail = std::string_view("/ab/c.py").size() + 51;
  if (file.size() < kTail || !file.ends_with(".py")) return false;
  file.remove_prefix(file.size() - kTail);
  return file[0] == '/' && file[3] == '/' && file[4] == 'c' && file[1] == file[5] && file[2] == file[6];
}

constexpr Owner python_owner(std::string_view file) {
  if (const std::string_view inside = within_packages(file); !inside.empty()) {
    return inside.starts_with("torch/") || inside.starts_with("triton/") ? Owner::kFramework : Owner::kPackage;
  }
  const bool generated = file.starts_with("<eval_with_key>") || is_inductors(file) ||
                         contains(file, "/torchinductor_") || contains(file, "/inductor_cache/");
  if (is_standard_library(file) || generated) return Owner::kFramework;
  if (file == "<string>") return Owner::kEvaluated;
  return is_script_launcher(file) ? Owner::kPlumbing : Owner::kJob;
}

// Whether a Python frame inside the site tells what was being done. The innermost that does is shown beside the site.
constexpr bool tells_the_work(std::string_view file) {
  for (const std::string_view part : {"torch/utils/data/", "torch/utils/cpp_extension.py", "torch/serialization.py",
                                      "torch/distributed/checkpoint/"}) {
    if (within_packages(file).starts_with(part)) return true;
  }
  return python_owner(file) == Owner::kPackage;
}

}  // namespace ncclguard::sites
