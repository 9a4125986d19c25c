// PyTorch runs a backward pass on threads of its own, while the thread that asked for it waits.
#pragma once

#include "callsite/python_runtime.h"
#include "ncclguard/format/frames.h"

namespace ncclguard::callsite {

// On an autograd thread, the backward() call that it works for. 0 on any other thread, and where several calls from
// different places are pending, since nothing tells which is being served.
format::Site pending_backward(const python::Runtime& runtime);

}  // namespace ncclguard::callsite
