// The life cycle of a Python interpreter that the program is or links. Signal-safe: each call reads one flag.
#pragma once

extern "C" {
[[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();
[[gnu::weak, gnu::visibility("default")]] int Py_IsFinalizing();   // from 3.13
[[gnu::weak, gnu::visibility("default")]] int _Py_IsFinalizing();  // until then
}

namespace ncclguard::runtime {

inline bool python_is_finalizing() {
  const auto query = Py_IsFinalizing != nullptr ? Py_IsFinalizing : _Py_IsFinalizing;
  return query != nullptr && query() != 0;
}

}  // namespace ncclguard::runtime
