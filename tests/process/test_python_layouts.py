"""The shim's table of offsets against CPython's own headers.

A version's headers describe both of its builds, so a free-threaded row is checked even where that build is missing.
"""

import os
import subprocess

import pytest

from harness import ROOT
from harness.sites import interpreter

PROGRAM = r"""
#define Py_BUILD_CORE
#include <Python.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif

#include <algorithm>

#include "callsite/python_layout.h"

using namespace ncclguard::callsite::python;

constexpr Layout row = *std::find_if(kLayouts.begin(), kLayouts.end(), [](const Layout& each) {
  return each.minor == PY_MINOR_VERSION && each.object.type == offsetof(PyObject, ob_type);
});

static_assert(row.object.length == offsetof(PyVarObject, ob_size));
static_assert(row.object.length == offsetof(PyASCIIObject, length));
static_assert(row.object.type_name == offsetof(PyTypeObject, tp_name));
static_assert(row.object.type_basic_size == offsetof(PyTypeObject, tp_basicsize));
static_assert(row.object.type_dealloc == offsetof(PyTypeObject, tp_dealloc));
static_assert(row.object.bytes_data == offsetof(PyBytesObject, ob_sval));
static_assert(row.object.string_state == offsetof(PyASCIIObject, state));
static_assert(offsetof(ThreadLinks, previous) == offsetof(PyThreadState, prev));
static_assert(offsetof(ThreadLinks, next) == offsetof(PyThreadState, next));
static_assert(offsetof(ThreadLinks, interpreter) == offsetof(PyThreadState, interp));
static_assert(row.thread.frame == offsetof(PyThreadState, current_frame) && row.thread.cframe_frame == kAbsent);
static_assert(row.thread.pthread == offsetof(PyThreadState, thread_id));
static_assert(row.frame.previous == offsetof(_PyInterpreterFrame, previous));
static_assert(row.frame.code == offsetof(_PyInterpreterFrame, f_executable));
static_assert(row.frame.instruction == offsetof(_PyInterpreterFrame, instr_ptr));
static_assert(row.frame.owner == offsetof(_PyInterpreterFrame, owner));
static_assert(kFirstEntryOwner == FRAME_OWNED_BY_FRAME_OBJECT + 1);
static_assert(row.code.size == offsetof(PyCodeObject, co_code_adaptive));
static_assert(row.code.file == offsetof(PyCodeObject, co_filename));
static_assert(row.code.name == offsetof(PyCodeObject, co_name));
static_assert(row.code.first_line == offsetof(PyCodeObject, co_firstlineno));
static_assert(row.code.lines == offsetof(PyCodeObject, co_linetable));
static_assert(row.code.first_traceable == offsetof(PyCodeObject, _co_firsttraceable));
static_assert(row.code.version == offsetof(PyCodeObject, co_version));
static_assert(row.string.ascii_data == sizeof(PyASCIIObject));
static_assert(row.string.other_data == sizeof(PyCompactUnicodeObject));
#if defined(Py_GIL_DISABLED) && PY_MINOR_VERSION >= 14
static_assert(row.frame.copy == offsetof(_PyInterpreterFrame, tlbc_index));
static_assert(row.code.copies == offsetof(PyCodeObject, co_tlbc));
static_assert(kFirstCopy == offsetof(_PyCodeArray, entries));
#else
static_assert(row.frame.copy == kAbsent && row.code.copies == kAbsent);
#endif

int main() {
  PyASCIIObject string{};
  string.state.kind = 1;
  string.state.compact = 1;
  string.state.ascii = 1;
  uint32_t state = 0;
  memcpy(&state, &string.state, sizeof(state));
  return state == 0b11'001U << row.string.width_shift ? 0 : 1;
}
"""


@pytest.mark.parametrize("version", ["3.13t", "3.14t", "3.15", "3.15t"])
def test_the_offsets_are_those_of_the_headers(tmp_path, version):
    ask = "import sysconfig; print(sysconfig.get_path('include'))"
    headers = subprocess.check_output([interpreter(version.rstrip("t")), "-c", ask], text=True).strip()
    if not os.path.exists(f"{headers}/Python.h"):
        pytest.skip(f"the headers of Python {version} are not installed")
    compiler = [*os.environ.get("CXX", "c++").split(), "-std=c++20", "-isystem", headers, "-I", ROOT / "shim"]
    if version.endswith("t"):
        compiler.append("-DPy_GIL_DISABLED")
    subprocess.run([*compiler, "-xc++", "-", "-o", tmp_path / "check"], input=PROGRAM, text=True, check=True)
    assert subprocess.run([tmp_path / "check"], check=False).returncode == 0
