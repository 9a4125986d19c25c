// The few functions of Python's C API that the shim calls. All but the first two need the GIL.
#pragma once

#include <string>

namespace ncclguard::health {

struct PythonApi {
  using Object = void*;
  using AuditHook = int (*)(const char* event, Object arguments, void* data);

  int (*is_initialized)();
  int (*add_pending_call)(int (*)(void*), void*);
  int (*add_audit_hook)(AuditHook, void*);
  Object (*str)(Object);
  Object (*from_long)(long);
  void (*release)(Object);
  long (*tuple_size)(Object);
  Object (*tuple_item)(Object, long);
  Object (*sys_attribute)(const char*);
  Object (*new_dict)();
  Object (*run_string)(const char*, int, Object, Object, void*);
  Object (*error_occurred)();
  int (*error_matches)(Object);
  void (*clear_error)();
  Object* exception_type;
  Object* system_exit_type;
  Object none;
  Object type_type;

  // Clears the error of a call that the shim made. Returns false, and leaves it, if a signal's handler ran within that
  // call and asked the program to end.
  [[nodiscard]] bool settle() const;

  // Takes over a new reference to a str. Empty for null.
  [[nodiscard]] std::string text(Object string) const;
};

// Null in a process without Python. The first call that finds one must not be made on two threads at once.
const PythonApi* find_python_api();

// Only after find_python_api has succeeded.
const PythonApi& python_api();

}  // namespace ncclguard::health
