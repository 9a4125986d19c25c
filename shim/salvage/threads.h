#pragma once

#include <memory>
#include <new>
#include <utility>

#include "safe/system.h"

namespace ncclguard::salvage {

// safe::start_thread for a closure, which must not throw.
template <class Body>
bool run_on_new_thread(const char* name, Body body) {
  auto* copy = new (std::nothrow) Body(std::move(body));
  const auto run = [](void* closure) { (*std::unique_ptr<Body>(static_cast<Body*>(closure)))(); };
  if (copy != nullptr && safe::start_thread(name, run, copy)) return true;
  delete copy;
  return false;
}

}  // namespace ncclguard::salvage
