#include "health/python_api.h"

#include <dlfcn.h>

#include <memory>

#include "callsite/libraries.h"
#include "callsite/python_exception.h"
#include "safe/forks.h"

namespace ncclguard::health {
namespace {

NCCLGUARD_INHERITED PythonApi g_api{};

bool bind_all(PythonApi& api, void* library) {
  using callsite::bind;
  return bind(api.is_initialized, library, "Py_IsInitialized") &&
         bind(api.add_pending_call, library, "Py_AddPendingCall") &&
         bind(api.add_audit_hook, library, "PySys_AddAuditHook") && bind(api.str, library, "PyObject_Str") &&
         bind(api.from_long, library, "PyLong_FromLong") && bind(api.none, library, "_Py_NoneStruct") &&
         bind(api.release, library, "Py_DecRef") && bind(api.tuple_size, library, "PyTuple_Size") &&
         bind(api.tuple_item, library, "PyTuple_GetItem") && bind(api.sys_attribute, library, "PySys_GetObject") &&
         bind(api.new_dict, library, "PyDict_New") && bind(api.run_string, library, "PyRun_StringFlags") &&
         bind(api.error_occurred, library, "PyErr_Occurred") &&
         bind(api.error_matches, library, "PyErr_ExceptionMatches") && bind(api.clear_error, library, "PyErr_Clear") &&
         bind(api.exception_type, library, "PyExc_Exception") &&
         bind(api.system_exit_type, library, "PyExc_SystemExit") && bind(api.type_type, library, "PyType_Type");
}

}  // namespace

bool PythonApi::settle() const {
  if (error_occurred() != nullptr && error_matches(*exception_type) == 0) return false;
  clear_error();
  return true;
}

std::string PythonApi::text(Object string) const {
  namespace python = callsite::python;
  const std::unique_ptr<void, void (*)(void*)> owner(string, release);
  if (string == nullptr) return {};
  return python::text_of(python::g_runtime.load()->layout, reinterpret_cast<uintptr_t>(string),
                         python::kLongestMessage);
}

const PythonApi* find_python_api() {
  if (g_api.type_type != nullptr || bind_all(g_api, RTLD_DEFAULT)) return &g_api;
  void* library = callsite::open_loaded("libpython3.");
  return library != nullptr && bind_all(g_api, library) ? &g_api : nullptr;
}

const PythonApi& python_api() { return g_api; }

}  // namespace ncclguard::health
