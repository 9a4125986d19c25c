// Shows the shim the exceptions that may end a Python program, and leaves the program's own hooks alone.
//
// An audit hook sees an exception that is uncaught or whose traceback is printed. SystemExit's constructor sees one
// whose handler exits. An exception that is merely caught runs no code of the shim's.
#pragma once

namespace ncclguard::health {

// Arms the shim, and returns whether it is armed.
using Start = bool (*)();

// Has the main thread install the hooks, once, when it next runs Python code. Any thread may call it.
void hook_python(Start start);

// The same if this is, or may come to start, a GPU program. `symbol` is the entry of the extension being imported.
void python_imports(const char* symbol, Start start);

void note_cuda_started();

// Has the main thread run `work` with the GIL, if the hooks are installed. `work` returns false to raise Python's
// error.
void run_in_python(bool (*work)());

}  // namespace ncclguard::health
