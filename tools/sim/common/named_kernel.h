// For the simulated libraries, whose kernels are plain host code under the names that the real kernels have.
#pragma once

#include <map>
#include <mutex>

#include "common/kernel.h"

namespace sim {

// The address by which the runtime knows the kernel. It takes one argument, and is registered at first use.
template <class Argument, void (*run)(const Argument&, Execution&)>
const void* named_kernel(const std::string& name) {
  static auto& lock = *new std::mutex;
  static auto& images = *new std::map<std::string, KernelImage>;
  std::lock_guard guard(lock);
  auto [entry, added] = images.try_emplace(name);
  KernelImage& image = entry->second;
  if (added) {
    image = {&image, name, parameters_of<Argument>(),
             [](const KernelCall& call, Execution& execution) { run(call.argument<Argument>(0), execution); }};
    sim_register_kernel(&image);
  }
  return &image;
}

}  // namespace sim
